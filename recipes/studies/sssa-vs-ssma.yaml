# The headline study. Each arm is its best trial in tuning.yaml, and none of these seeds was used there.
recipe: ../phone.yaml
seeds: [301, 302, 303, 304, 305]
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
      algorithm.trace: 1
      actor: {batch: 128, clip: 0.3, kl: 0.05}
      critic.lr: 3e-4
  grpo:
    recipe: ../phone-grpo.yaml
    overrides: {prm.name: none, actor.epochs: 4}
