# Multi-step MiniWoB++. First run: python -m coach.train miniwob-steps-start
recipe: ../miniwob-steps.yaml
seeds: [821, 822, 823]
compare: {target: 0.5}
overrides:
  model.name: ../../runs/miniwob-steps-start
  budget.iterations: 4
  eval: {episodes: 50, every: 2, tests: none}
arms:
  ssma: {}
  ppo: {recipe: ../miniwob-steps-ppo.yaml}
