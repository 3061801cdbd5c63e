# No PRM on either side, though both critics are pretrained on its labels.
# With --out runs/sssa-vs-ssma, the baselines are the headline study's runs.
recipe: ../phone.yaml
seeds: [301, 302, 303]
overrides:
  prm.name: none
  budget: {iterations: 100, device_steps: 750}
  eval: {episodes: 110, every: 1, tests: end}
compare: {target: 0.8, label_steps: 2605}
arms:
  ssma-no-prm: {overrides: {critic.epochs: 1}}
  ppo:
    recipe: ../phone-ppo.yaml
    overrides:
      collection.episodes: 22
      algorithm.trace: 1
      actor: {batch: 128, clip: 0.3, kl: 0.05}
      critic.lr: 3e-4
  grpo:
    recipe: ../phone-grpo.yaml
    overrides: {actor.epochs: 4}
