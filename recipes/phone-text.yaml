# Default SSMA teaches SmolLM2 on the phone, from outcomes, and tests on unseen instances, templates and apps.
extends: phone-text-start.yaml
model: {name: phone-text-start.yaml, micro_tokens: 1200, threads: 1}
device: {count: 25}
data: null
collection: {episodes: 25, max_tokens: 10}
algorithm: {name: ssma, candidates: 4}  # half the default, to save time on a CPU
actor: {lr: 3e-4, lr_warmup: null, lr_decay: null, batch: 8}
budget: {iterations: 100, device_steps: 1000}
eval: {episodes: 50, every: 100}
