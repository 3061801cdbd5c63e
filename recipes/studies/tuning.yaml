# Thirteen trials of each baseline for sssa-vs-ssma.yaml. Those from the fifth on have SSMA's online PRM.
recipe: ../phone-long.yaml
seeds: [1101, 1102]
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
  ppo-5:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 4}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  ppo-6:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 10}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  ppo-7:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 4, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  ppo-8:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 4, reuse: 3}
      prm.name: online
      collection.episodes: 6
      eval.every: 2
      actor: {lr: 1e-4, epochs: 2, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  ppo-9:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 2, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.8, kl: 0.05, kl_form: k2}
      critic.lr: 3e-4
  ppo-10:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 8, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 2e-4, epochs: 3, batch: 64, clip: 0.8, kl: 0.2, kl_form: k2}
      critic.lr: 3e-4
  ppo-11:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 4, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 2, kl: 0.05, kl_form: k2}
      critic.lr: 3e-4
  ppo-12:
    overrides:
      algorithm: {name: ppo, trace: 0.8, gamma: 0.95, prm_weight: 2, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  ppo-13:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 4, reuse: 2}
      prm.name: online
      collection.episodes: 4
      eval.every: 3
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.8, kl: 0.1, kl_form: k2}
      critic.lr: 3e-4
  grpo-5:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 10}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  grpo-6:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 20, reuse: 1}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  grpo-7:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 4, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.8, kl: 0.05, kl_form: k2}
  grpo-8:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 10, reuse: 3}
      prm.name: online
      collection.episodes: 6
      eval.every: 2
      actor: {lr: 1e-4, epochs: 2, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  grpo-9:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 2e-4, epochs: 3, batch: 64, clip: 0.8, kl: 0.2, kl_form: k2}
  grpo-10:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 2, kl: 0.05, kl_form: k2}
  grpo-11:
    overrides:
      algorithm: {name: grpo, group: 3, prm_weight: 10}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 6, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  grpo-12:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      collection.episodes: 4
      eval.every: 3
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.8, kl: 0.1, kl_form: k2}
  grpo-13:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 6}
      prm.name: online
      eval.every: 1
      actor: {lr: 5e-5, epochs: 8, batch: 64, clip: 0.5, kl: 0.3, kl_form: k2}
  gigpo-5:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo-6:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 20}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo-7:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo-8:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 4, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.8, kl: 0.05, kl_form: k2}
  gigpo-9:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10, reuse: 3}
      prm.name: online
      collection.episodes: 6
      eval.every: 2
      actor: {lr: 1e-4, epochs: 2, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo-10:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 2e-4, epochs: 3, batch: 64, clip: 0.8, kl: 0.2, kl_form: k2}
  gigpo-11:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 2, kl: 0.05, kl_form: k2}
  gigpo-12:
    overrides:
      algorithm: {name: gigpo, group: 3, prm_weight: 10}
      prm.name: online
      eval.every: 1
      actor: {lr: 1e-4, epochs: 6, batch: 64, clip: 0.8, kl: 0.1, kl_form: k2}
  gigpo-13:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 10, reuse: 2}
      prm.name: online
      collection.episodes: 4
      eval.every: 3
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.8, kl: 0.1, kl_form: k2}
