# Default SSMA teaches SmolLM2 ten MiniWoB++ tasks of several steps, from their outcomes. It first trains its own start.
extends: miniwob-steps-start.yaml
model: {name: miniwob-steps-start.yaml, dtype: bfloat16, micro_batch: 16, micro_tokens: 700, threads: 1}
device: {count: 10}
collection: {episodes: 10}
algorithm: {name: ssma}
actor: {lr: 3e-4, lr_warmup: null, lr_decay: null, batch: 64, epochs: 1, kl: 0}
critic: {lr: 3e-4, batch: 16}
budget: {iterations: 24}
eval: {episodes: 200, every: 1000}
