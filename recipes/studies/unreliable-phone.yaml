# The phone with pop-ups and dropped taps. No arm is tuned for it, and the PRM has seen neither.
recipe: ../phone.yaml
seeds: [401, 402, 403]
overrides:
  device.args: {popups: 0.05, dropped_taps: 0.1}
  budget: {iterations: 100, device_steps: 600, success: 0.7}
  eval: {episodes: 55, every: 1, tests: none}
arms:
  ssma: {}
  ppo-prm: {recipe: ../phone-ppo.yaml}
  grpo-prm: {recipe: ../phone-grpo.yaml}
