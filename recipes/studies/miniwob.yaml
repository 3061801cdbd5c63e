# Single-click MiniWoB++. SSMA has its defaults, and PPO the best of eight trials on seed 1.
# First run: python -m coach.train miniwob-start
recipe: ../miniwob.yaml
seeds: [501, 502, 503]
overrides:
  model.name: ../../runs/miniwob-start
  budget: {iterations: 6, success: 0.7}
  eval: {episodes: 60, every: 1, tests: none}
  actor: {lr: 3e-4, lr_warmup: 0, epochs: 12, batch: 16, kl: 0.1, kl_form: k2}
arms:
  ssma: {}
  ppo:
    overrides:
      algorithm.name: ppo
      actor.clip: 0.3
      critic: {tuning: full, lr: 3e-4, batch: 16}
