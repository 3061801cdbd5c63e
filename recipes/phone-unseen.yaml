# Default SSMA teaches SmolLM2 on the phone, from outcomes, and tests on unseen instances, templates and apps.
# It first trains its own start.
extends: phone-unseen-start.yaml
model: {name: phone-unseen-start.yaml, micro_tokens: 600, threads: 1}
device: {count: 25}
algorithm: {name: ssma, candidates: 4}  # half the default, to save time on a CPU
actor: {lr: 2e-4, lr_warmup: null, lr_decay: 160, batch: 8}  # a trial at a constant rate stopped gaining early
budget: {iterations: 100, device_steps: 2000}
eval: {episodes: 50, every: 100}
