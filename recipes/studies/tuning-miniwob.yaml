# Eight trials for each arm of miniwob.yaml. First run: python -m coach.train miniwob-start
recipe: ../miniwob.yaml
seeds: [1]
overrides:
  model.name: ../../runs/miniwob-start
  budget: {iterations: 12, success: 0.7}
  eval: {episodes: 60, every: 3, tests: none}
  algorithm: {prm_weight: 0.2, residual: 0, scale_advantages: true, gamma: 0.95, replay: 144, replay_window: 20,
              contested_only: false, mirror_step: 0}
  critic: {warmup: 12, epochs: 2}
compare: {subject: ssma-1}
arms:
  ssma-1:
    overrides:
      algorithm: {rounds: 1, replay: 96}
      actor: {lr: 1e-4, lr_warmup: 0, epochs: 1, batch: 16, clip: 0.2, kl: 0.1, kl_form: k2}
      critic: {warmup: 2, lr: 3e-4, epochs: 3}
  ssma-2:
    overrides:
      algorithm: {rounds: 3, replay: 96}
      actor: {lr: 1e-4, lr_warmup: 0, epochs: 2, batch: 32, clip: 0.2, kl: 0.1, kl_form: k2}
      critic: {warmup: 1, lr: 3e-4, epochs: 4}
  ssma-3:
    overrides:
      algorithm: {rounds: 3, replay: 96}
      actor: {lr: 2e-4, lr_warmup: 0, epochs: 2, batch: 32, clip: 0.2, kl: 0.1, kl_form: k2}
      critic: {warmup: 2, lr: 1e-3, epochs: 3}
  ssma-4:
    overrides:
      algorithm: {rounds: 4, replay: 96}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 2, batch: 64, clip: 0.2, kl: 0.2, kl_form: k2}
      critic: {warmup: 1, lr: 5e-4, epochs: 4}
  ssma-5:
    overrides:
      algorithm: {residual: 1, replay: 0, scale_advantages: false}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.05, kl_form: k2}
      critic: {warmup: 0, lr: 3e-4, epochs: 2}
  ssma-6:
    overrides:
      algorithm: {residual: 1, replay: 48, scale_advantages: false}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 4, batch: 32, clip: 0.3, kl: 0.05, kl_form: k2}
      critic: {warmup: 0, lr: 5e-4, epochs: 3}
  ssma-7:
    overrides:
      algorithm: {residual: 1, replay: 0, scale_advantages: false}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.3, kl: 0.05, kl_form: k2}
      critic: {warmup: 0, lr: 3e-4, epochs: 2}
  ssma-8:
    overrides:
      algorithm: {residual: 1, replay: 0, scale_advantages: false, candidates: 4}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.5, kl: 0.02, kl_form: k2}
      critic: {warmup: 0, lr: 3e-4, epochs: 6}
  ppo-1:
    overrides:
      algorithm.name: ppo
      actor: {lr: 1e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.05, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-2:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.1, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-3:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 48, clip: 0.5, kl: 0.02, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-4:
    overrides:
      algorithm.name: ppo
      actor: {lr: 1e-3, lr_warmup: 0, epochs: 4, batch: 48, clip: 0.2, kl: 0.1, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-5:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.02, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-6:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.3, kl: 0.1, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-7:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 12, batch: 16, clip: 0.3, kl: 0.1, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  ppo-8:
    overrides:
      algorithm.name: ppo
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.5, kl: 0.05, kl_form: k2}
      critic: {warmup: 0, epochs: 1}
  grpo-1:
    overrides:
      algorithm: {name: grpo, group: 4}
      actor: {lr: 1e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.05, kl_form: k2}
  grpo-2:
    overrides:
      algorithm: {name: grpo, group: 4}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.1, kl_form: k2}
  grpo-3:
    overrides:
      algorithm: {name: grpo, group: 8}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 48, clip: 0.5, kl: 0.02, kl_form: k2}
  grpo-4:
    overrides:
      algorithm: {name: grpo, group: 2}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 8, batch: 48, clip: 0.3, kl: 0.1, kl_form: k2}
  grpo-5:
    overrides:
      algorithm: {name: grpo, group: 3}
      actor: {lr: 3e-4, lr_warmup: 0, epochs: 4, batch: 16, clip: 0.3, kl: 0.05, kl_form: k2}
  grpo-6:
    overrides:
      algorithm: {name: grpo, group: 4}
      actor: {lr: 2e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.3, kl: 0.1, kl_form: k2}
  grpo-7:
    overrides:
      algorithm: {name: grpo, group: 3}
      actor: {lr: 2e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.3, kl: 0.2, kl_form: k2}
  grpo-8:
    overrides:
      algorithm: {name: grpo, group: 2}
      actor: {lr: 2e-4, lr_warmup: 0, epochs: 8, batch: 16, clip: 0.3, kl: 0.1, kl_form: k2}
