# The headline study's two best arms, on fewer seeds and episodes, each run stopping at the target.
recipe: ../phone-long.yaml
seeds: [1211, 1212, 1213]
overrides:
  budget: {device_steps: 1100, success: 0.65}
  eval: {episodes: 36, every: 1, tests: none}
compare: {latency: 4}
arms:
  ssma: {}
  ppo: {recipe: ../phone-long-ppo.yaml}
