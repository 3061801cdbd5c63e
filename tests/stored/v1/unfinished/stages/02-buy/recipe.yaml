version: 1
seed: 0
model:
  name: /home/user/project/unfinished/stages/01-cart
  device: auto
  dtype: auto
  max_pixels: null
  gradient_checkpointing: null
  micro_batch: 32
  micro_tokens: null
  vision_cache_mb: 512
  threads: 1
format:
  name: compact
  args: {}
grounder:
  name: none
  args: {}
  routes: {}
device:
  name: phone
  args: {}
  addresses: []
  count: 2
  isolate: false
  start_timeout: 600.0
  reset_timeout: 300.0
  step_timeout: 120.0
  judge_timeout: 300.0
  retries: 2
  quarantine_seconds: 2.0
tasks:
  train:
  - shop.buy
  eval: null
  max_steps: 2
  train_steps: null
  credit_solved: false
user:
  name: scripted
  args: {}
split:
  regimes: []
  seed: 0
  share: 0.25
  apps: []
  templates: []
  leave_out: []
  train: 16
  validation: 2
  test: 3
  test_seeds: []
  adapt: null
  shots: 8
curriculum:
  by: none
  share: 0.25
  success: 0.7
  sampler: turns
data:
  train: []
  test: []
  test_share: 0.1
  images: null
  apps: []
  episodes: 200
collection:
  episodes: 2
  temperature: 1.0
  max_tokens: 12
  mode: lockstep
  staleness: 1
  sampler_processes: 0
sglang:
  addresses: []
  gpus: []
  cpu_servers: 0
  command:
  - sglang
  - serve
  args: []
  memory_share: 0.85
  concurrency: 64
  start_timeout: 900.0
  timeout: 600.0
  max_gap: null
cluster:
  gpus: []
  ranks: null
  machines: 1
  address: null
  zero: 0
  offload: none
  gpu_memory_gb: null
algorithm:
  name: ssma
  candidates: 3
  prm_weight: 1.0
  prm_trust: true
  residual: 0.0
  invalid_score: -0.2
  scale_advantages: false
  returns: outcome
  gamma: 0.99
  trace: 0.5
  process_weight: 0.2
  resample: false
  replay: 2
  replay_window: 10
  rounds: 1
  contested_only: true
  settled: null
  baseline: screen
  critic: true
  neighbours: false
  group: 1
prm:
  name: none
  args: {}
  parts: []
  timeout: 300.0
  concurrency: null
  batch: 32
  relative: false
  max_unscored: 0.5
  flip: 0.0
judge:
  name: device
  args: {}
grader:
  name: same
  args: {}
actor:
  tuning: lora
  rank: 2
  lr: 0.01
  lr_warmup: 0
  lr_decay: null
  weight_decay: 0.01
  grad_clip: 1.0
  batch: 64
  epochs: 1
  clip: 0.2
  dual_clip: 3.0
  kl: 0.15
  kl_form: k2
  importance_cap: 2.0
critic:
  tuning: lora
  rank: 2
  lr: 0.0001
  lr_warmup: 0
  lr_decay: null
  weight_decay: 0.01
  grad_clip: 1.0
  batch: 32
  epochs: 1
  warmup: 0
  value_clip: 0.5
  action_only: false
budget:
  iterations: 2
  device_steps: null
  success: null
  judge_tokens: null
  judge_cost: null
eval:
  episodes: 1
  every: 1
  decoding: greedy
  attempts: 1
  best_of: 1
  tests: none
audit:
  screens: 0
  every: 10
  candidates: 8
  rollouts: 4
storage:
  checkpoint_every: 1
  keep_checkpoints: 1
  episodes_gb: 20.0
continual:
  order: []
  shuffle: false
stages: {}
