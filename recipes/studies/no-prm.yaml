# No PRM on either side, though both critics are pretrained on its labels. Each arm is its best trial in tuning.
recipe: ../phone.yaml
seeds: [501, 502, 503]
overrides:
  prm.name: none
  budget: {iterations: 100, device_steps: 750, success: 0.8}
  eval: {episodes: 110, every: 1, tests: none}
compare: {target: 0.8, label_steps: 2605}
arms:
  ssma-no-prm:
    overrides: {algorithm.rounds: 6, actor.kl: 0.08, critic.epochs: 1}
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
