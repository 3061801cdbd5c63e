# The headline study's arms with a PRM, on fewer seeds and episodes, each run stopping at the target.
recipe: ../phone.yaml
seeds: [311, 312, 313]
overrides:
  budget: {iterations: 100, device_steps: 480, success: 0.95}
  eval: {episodes: 55, every: 1, tests: none}
compare: {label_steps: 2605}
arms:
  ssma: {}
  ppo-prm: {recipe: ../phone-ppo.yaml}
  grpo-prm: {recipe: ../phone-grpo.yaml}
