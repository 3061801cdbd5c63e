# Default SSMA teaches SmolLM2 ten MiniWoB++ tasks of several steps, from their outcomes. It first trains its own start.
# On a CPU with bfloat16 instructions, model.dtype=bfloat16 is much faster. On others it is many times slower.
extends: miniwob-steps-start.yaml
model:
  name: miniwob-steps-start.yaml
  micro_batch: 20
  micro_tokens: 2500
  threads: 1
device: {count: 10}
collection: {episodes: 20, max_tokens: 18}
algorithm: {name: ssma, candidates: 4}  # half the default, to save time on a CPU
actor: {lr: 2e-4, lr_warmup: null, lr_decay: null, batch: 8}
budget: {iterations: 14}
eval: {episodes: 100, every: 14}
