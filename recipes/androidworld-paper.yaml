# The paper's algorithm and settings. It tunes two 7B models in full. Set-up: docs/cluster.md. Never run on a GPU.
# Hardware: eight 80 GB GPUs, 320 GB of main memory and 600 GB of disk.
extends: androidworld.yaml
model: {micro_batch: 1, vision_cache_mb: 512}
cluster: {gpus: [0, 1, 2, 3, 4, 5, 6, 7], zero: 3}
storage: {checkpoint_every: 20, keep_checkpoints: 1}  # a checkpoint takes 183 GB
device:
  addresses:
    - http://127.0.0.1:7101
    - http://127.0.0.1:7102
    - http://127.0.0.1:7103
    - http://127.0.0.1:7104
    - http://127.0.0.1:7105
    - http://127.0.0.1:7106
    - http://127.0.0.1:7107
    - http://127.0.0.1:7108
tasks: {train_steps: 16}  # templates with long solutions get more
collection: {mode: lockstep, episodes: 8, temperature: 1.0, max_tokens: 512}
algorithm:
  candidates: 4
  resample: true
  returns: paper  # with prm.name: none, this is the paper's ablation without a PRM
  gamma: 0.95
  process_weight: 0.2
  prm_weight: 0
  mirror_step: 0
  contested_only: false
prm: {name: none}
actor: {tuning: full, lr: 1e-6, weight_decay: 0.01, grad_clip: 1, clip: 0.2, dual_clip: 3, kl: 0, epochs: 1}
# The paper pretrains its critic on PRM labels. With a model that comes with such a critic, set warmup to 0.
critic: {tuning: full, lr: 1e-5, weight_decay: 0.01, grad_clip: 1, value_clip: 0.5, warmup: 5, epochs: 1}
