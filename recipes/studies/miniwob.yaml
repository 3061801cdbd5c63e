# MiniWoB++ with no PRM. Each arm is its best trial in tuning-miniwob.yaml. First run: python -m coach.train miniwob-start
recipe: ../miniwob.yaml
seeds: [501, 502, 503]
overrides:
  model.name: ../../runs/miniwob-start
  budget: {iterations: 6, success: 0.7}
  eval: {episodes: 60, every: 1, tests: none}
  actor: {lr_warmup: 0, kl_form: k2}
  algorithm: {prm_weight: 0.2, residual: 0, scale_advantages: true, gamma: 0.95, replay: 144, replay_window: 20,
              contested_only: false, mirror_step: 0}
  critic: {warmup: 12, epochs: 2}
arms:
  ssma:
    overrides:
      algorithm: {residual: 1, replay: 0, scale_advantages: false}
      actor: {lr: 3e-4, epochs: 8, batch: 16, clip: 0.3, kl: 0.05}
      critic: {warmup: 0, lr: 3e-4, epochs: 2}
  no-residual:  # the best trial in which only the critic judges
    overrides:
      algorithm: {rounds: 3, replay: 96}
      actor: {lr: 2e-4, epochs: 2, batch: 32, clip: 0.2, kl: 0.1}
      critic: {warmup: 2, lr: 1e-3, epochs: 3}
  ppo:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, epochs: 12, batch: 16, clip: 0.3, kl: 0.1}
      critic: {warmup: 0, epochs: 1}
  grpo:
    overrides:
      algorithm: {name: grpo, group: 3}
      actor: {lr: 2e-4, epochs: 8, batch: 16, clip: 0.3, kl: 0.2}
