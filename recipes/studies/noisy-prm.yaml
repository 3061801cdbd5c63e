# What a PRM with 30% wrong verdicts does to SSMA, with and without the check against outcomes.
recipe: ../phone.yaml
seeds: [701, 702, 703]
overrides:
  budget: {iterations: 5}
  eval: {episodes: 110, every: 5, tests: end}
compare: {subject: noisy}
arms:
  noisy: {overrides: {prm.flip: 0.3}}
  unchecked: {overrides: {prm.flip: 0.3, algorithm.prm_trust: false}}
  no-prm: {overrides: {prm.name: none}}
