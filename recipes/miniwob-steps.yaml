# Default SSMA teaches SmolLM2 ten MiniWoB++ tasks of several steps, from their outcomes. It first trains its own start.
extends: miniwob-steps-start.yaml
model:
  name: miniwob-steps-start.yaml
  dtype: bfloat16  # on a CPU without bfloat16 instructions, float32 is faster
  reply_only: true
  micro_batch: 10
  micro_tokens: 3000
  threads: 1
device: {count: 10}
collection: {episodes: 20, max_tokens: 18}
algorithm: {name: ssma, candidates: 4}
actor: {lr: 2e-4, lr_warmup: null, lr_decay: null, batch: 16, epochs: 2, clip: 0.3, kl: 0.03, kl_form: k2}
budget: {iterations: 24}
eval: {episodes: 100, every: 12}
