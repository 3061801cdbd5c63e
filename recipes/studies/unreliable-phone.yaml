# The phone with pop-ups and dropped taps. No arm is tuned for it, and the PRM has seen neither.
# The target is what both baselines reached in a pilot on seeds 401 to 403.
recipe: ../phone.yaml
seeds: [501, 502, 503]
overrides:
  device.args: {popups: 0.05, dropped_taps: 0.1}
  budget: {iterations: 100, device_steps: 480, success: 0.6}
  eval: {episodes: 110, every: 1, tests: none}
compare: {target: 0.6}
arms:
  ssma: {}
  ppo-prm: {recipe: ../phone-ppo.yaml}
  grpo-prm: {recipe: ../phone-grpo.yaml}
