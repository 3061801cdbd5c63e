# SSMA on the long tasks, with one part taken away at a time.
recipe: ../phone-long.yaml
seeds: [1201, 1202, 1203]
overrides:
  budget: {device_steps: 1100, success: 0.65}
  eval: {episodes: 72, every: 1, tests: none}
compare: {subject: ssma}
arms:
  ssma: {}
  no-critic: {overrides: {algorithm.critic: false}}
  no-prm: {overrides: {prm.name: none}}
  one-candidate:  # the rounds make up the compute, and the clipped loss has PPO's tuned settings
    overrides:
      algorithm: {candidates: 1, baseline: batch, rounds: 4}
      actor.clip: 0.8
  no-replay: {overrides: {algorithm: {replay: 0, rounds: 1}}}
