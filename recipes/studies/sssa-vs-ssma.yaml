# The headline study. Each arm is its best trial in tuning-long.yaml, and none of these seeds was used there.
recipe: ../phone.yaml
seeds: [401, 402, 403, 404, 405]
overrides:
  budget: {iterations: 100, device_steps: 750}
  eval: {episodes: 110, every: 1, tests: end}
compare: {target: 0.95, label_steps: 2605}  # the steps behind the PRM's and the critic's labels
arms:
  ssma: {}
  ppo-prm: {recipe: ../phone-ppo.yaml}
  grpo-prm: {recipe: ../phone-grpo.yaml}
  ppo:
    recipe: ../phone-ppo.yaml
    overrides:
      prm.name: none
      collection.episodes: 22
      algorithm: {trace: 1, scale_advantages: true}
      actor: {epochs: 12, batch: 128, kl: 0.15}
      critic.lr: 3e-4
  grpo:
    recipe: ../phone-grpo.yaml
    overrides: {prm.name: none, algorithm.scale_advantages: true, actor.lr: 5e-5}
