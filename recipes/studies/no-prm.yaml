# No PRM on either side, though both critics are pretrained on its labels.
# With --out runs/sssa-vs-ssma, the baselines are the headline study's runs.
recipe: ../phone.yaml
seeds: [401, 402, 403, 404, 405]
overrides:
  prm.name: none
  budget: {iterations: 100, device_steps: 750}
  eval: {episodes: 110, every: 1, tests: end}
compare: {target: 0.8, label_steps: 2605}
arms:
  ssma-no-prm:
    seeds: [401, 402, 403]
    overrides: {critic.epochs: 1, algorithm: {rounds: 10, scale_advantages: true}, actor: {lr: 2e-4, epochs: 2, batch: 32}}
  ppo:
    recipe: ../phone-ppo.yaml
    overrides:
      collection.episodes: 22
      algorithm: {trace: 1, scale_advantages: true}
      actor: {epochs: 12, batch: 128, kl: 0.15}
      critic.lr: 3e-4
  grpo:
    recipe: ../phone-grpo.yaml
    overrides: {algorithm.scale_advantages: true, actor.lr: 5e-5}
