# The headline study: cold starts on the long tasks. Each baseline is its best trial in tuning.yaml, on other seeds.
recipe: ../phone-long.yaml
seeds: [1201, 1202, 1203, 1204, 1205]
overrides:
  budget.device_steps: 1100
  eval: {episodes: 72, every: 1, tests: end}
compare: {target: 0.65, latency: 4}
arms:
  ssma: {}
  ppo: {recipe: ../phone-long-ppo.yaml}
  grpo:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 10}
      prm.name: online
      actor: {epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10}
      prm.name: online
      actor: {epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
