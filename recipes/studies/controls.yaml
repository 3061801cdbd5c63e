# Could something simpler than SSMA do as well? The last two arms are their best trials in tuning.yaml.
recipe: ../phone.yaml
seeds: [401, 402, 403]
overrides:
  budget: {device_steps: 480, success: 0.95}
  eval: {episodes: 110, every: 1, tests: end}
compare: {label_steps: 2605}
arms:
  ssma: {}
  no-critic: {overrides: {algorithm.critic: false}}
  one-candidate:
    overrides:
      algorithm: {candidates: 1, baseline: batch, scale_advantages: true}
      actor: {lr: 5e-5, kl: 0.3}
  filtered: {recipe: ../phone-filtered.yaml}
