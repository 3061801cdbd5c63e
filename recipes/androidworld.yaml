# SSMA with adapters on AndroidWorld, from UI-TARS-1.5-7B. Set-up: docs/androidworld.md.
# The algorithm has its defaults, in which the critic and the PRM learn during the run. None has been tested at 7B.
# Hardware: one 80 GB GPU, 64 GB of main memory and 60 GB of disk.
model:
  name: ByteDance-Seed/UI-TARS-1.5-7B
  device: cuda
  micro_batch: 2
  vision_cache_mb: 8192
device:
  name: androidworld
  addresses:  # the workers of examples/androidworld/compose.yaml
    - http://127.0.0.1:7101
    - http://127.0.0.1:7102
    - http://127.0.0.1:7103
    - http://127.0.0.1:7104
  quarantine_seconds: 60  # a container needs minutes to boot again
tasks:
  train: [train]  # 78 templates. 32 others have no goal but their test's, and six are solved as they start
  eval: ["*"]
  train_steps: 30  # seven templates get more, since their solutions are long
collection: {mode: async, staleness: 1, episodes: 16}
prm: {name: online}
actor: {tuning: lora, lr: 1e-5, kl: 0.15, kl_form: k2}  # the learning rate is untested at 7B
budget: {iterations: 100}
eval: {episodes: 116, every: 20}
storage: {episodes_gb: 50}
