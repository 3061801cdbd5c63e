# Multi-step MiniWoB++. First run: python -m coach.train miniwob-steps-start
recipe: ../miniwob-steps.yaml
seeds: [821, 822, 823]
overrides:
  model.name: ../../runs/miniwob-steps-start
  budget.success: 0.65
  eval: {episodes: 50, every: 2, tests: none}
arms:
  ssma: {}
  ppo: {recipe: ../miniwob-steps-ppo.yaml}
