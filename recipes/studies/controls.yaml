# Could something simpler than SSMA do as well? Each arm is its best trial in tuning.yaml.
recipe: ../phone.yaml
seeds: [301, 302, 303]
overrides:
  budget: {device_steps: 480, success: 0.95}
  eval: {episodes: 110, every: 1, tests: end}
compare: {label_steps: 2605}
arms:
  ssma: {}
  no-critic:
    overrides:
      algorithm: {critic: false, rounds: 8}
      actor: {lr: 1e-4, epochs: 4, batch: 64}
  one-candidate:
    overrides:
      algorithm: {candidates: 1, baseline: batch, rounds: 8}
      actor: {lr: 5e-5, epochs: 4, batch: 64, kl: 0.3}
  filtered: {recipe: ../phone-filtered.yaml}
