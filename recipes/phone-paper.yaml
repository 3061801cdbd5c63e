# The paper's algorithm and settings on phone.yaml's model and tasks. Its learning rates were chosen for a 7B model.
extends: phone.yaml
device: {count: 8}
tasks: {max_steps: 16}
collection: {episodes: 8, temperature: 1.0, max_tokens: 512}
algorithm:
  candidates: 4
  resample: true
  returns: paper
  gamma: 0.95
  process_weight: 0.2
  prm_weight: 0
  contested_only: false
  mirror_step: 0
  rounds: 1
actor: {tuning: full, lr: 1e-6, weight_decay: 0.01, grad_clip: 1, clip: 0.2, dual_clip: 3, kl: 0, epochs: 1, batch: 32}
critic: {tuning: full, lr: 1e-5, weight_decay: 0.01, grad_clip: 1, value_clip: 0.5, warmup: 0, epochs: 1}
budget: {iterations: 100}
eval: {every: 25}
