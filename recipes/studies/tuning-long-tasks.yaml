# Trials of the baselines on the long tasks. Each validates after every 24 episodes.
recipe: ../phone-long.yaml
seeds: [1101]
overrides:
  budget.success: 0.65
  eval: {episodes: 36, tests: none}
compare: {target: 0.65, subject: ppo-1}
arms:
  ppo-1:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.5}
      critic.lr: 3e-4
  grpo-1:
    overrides:
      algorithm: {name: grpo, group: 4}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.5}
  gigpo-1:
    overrides:
      algorithm: {name: gigpo, group: 4}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.5}
  ppo-2:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99}
      collection.episodes: 24
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 128, clip: 0.5, kl: 0.05, kl_form: k2}
      critic.lr: 3e-4
  grpo-2:
    overrides:
      algorithm: {name: grpo, group: 4}
      collection.episodes: 24
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 128, clip: 0.5, kl: 0.05, kl_form: k2}
  gigpo-2:
    overrides:
      algorithm: {name: gigpo, group: 4}
      collection.episodes: 24
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 128, clip: 0.5, kl: 0.05, kl_form: k2}
  ppo-3:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, reuse: 2}
      actor: {lr: 1e-4, epochs: 2, batch: 128, clip: 0.5, kl: 0.05, kl_form: k2}
      critic.lr: 3e-4
  grpo-3:
    overrides:
      algorithm: {name: grpo, group: 2, reuse: 2}
      actor: {lr: 1e-4, epochs: 2, batch: 128, clip: 0.5, kl: 0.05, kl_form: k2}
  gigpo-3:
    overrides:
      algorithm: {name: gigpo, group: 2, reuse: 2}
      actor: {lr: 1e-4, epochs: 2, batch: 128, clip: 0.5, kl: 0.05, kl_form: k2}
  ppo-4:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99}
      collection.episodes: 24
      eval.every: 1
      actor: {lr: 5e-5, epochs: 8, batch: 128, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  grpo-4:
    overrides:
      algorithm: {name: grpo, group: 2}
      collection.episodes: 24
      eval.every: 1
      actor: {lr: 5e-5, epochs: 8, batch: 128, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo-4:
    overrides:
      algorithm: {name: gigpo, group: 2}
      collection.episodes: 24
      eval.every: 1
      actor: {lr: 5e-5, epochs: 8, batch: 128, clip: 0.8, kl: 0.1, kl_form: k2}
