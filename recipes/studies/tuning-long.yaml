# Four more trials for each arm, and four with no critic. They go on past the target, where a fast trial may collapse.
# The winner, among these and the best of tuning.yaml, is the first to reach the target and stay there.
recipe: ../phone.yaml
seeds: [302]
overrides:
  budget: {iterations: 100, device_steps: 480}
  eval: {episodes: 110, every: 1, tests: none}
compare: {target: 0.95, subject: ssma-6}
arms:
  ssma-5:
    overrides:
      algorithm: {candidates: 16, rounds: 6, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.3}
  ssma-6:
    overrides:
      algorithm.rounds: 8
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.15}
  ssma-7:
    overrides:
      algorithm: {rounds: 8, prm_weight: 2}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.25}
      critic.lr: 5e-4
  ssma-8:
    overrides:
      algorithm: {rounds: 8, contested_only: false}
      actor: {lr: 1.5e-4, epochs: 1, batch: 32, clip: 0.2, kl: 0.15}
  ppo-prm-5:
    overrides:
      algorithm: {name: ppo, prm_weight: 2, scale_advantages: false}
      collection.episodes: 11
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.5, kl: 0.1}
      critic: {lr: 1e-3, epochs: 1}
  ppo-prm-6:
    overrides:
      algorithm: {name: ppo, prm_weight: 3}
      collection.episodes: 11
      actor: {lr: 5e-5, epochs: 8, batch: 32, clip: 0.5, kl: 0.3}
      critic: {lr: 1e-3, epochs: 1}
  ppo-prm-7:
    overrides:
      algorithm: {name: ppo, prm_weight: 3}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.6, kl: 0.3}
      critic: {lr: 1e-3, epochs: 1}
  ppo-prm-8:
    overrides:
      algorithm: {name: ppo, prm_weight: 1, trace: 1, scale_advantages: false}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.5, kl: 0.05}
      critic: {lr: 1e-3, epochs: 1}
  grpo-prm-5:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 3, scale_advantages: false}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.5, kl: 0.15}
  grpo-prm-6:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 3}
      collection.episodes: 22
      actor: {lr: 5e-5, epochs: 8, batch: 32, clip: 0.5, kl: 0.3}
  grpo-prm-7:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 6}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.6, kl: 0.3}
  grpo-prm-8:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 2}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 12, batch: 128, clip: 0.3, kl: 0.05}
  ppo-5:
    overrides:
      algorithm: {name: ppo, trace: 1, scale_advantages: false}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.5, kl: 0.05}
      critic: {lr: 3e-4, epochs: 1}
      prm.name: none
  ppo-6:
    overrides:
      algorithm: {name: ppo, trace: 1}
      collection.episodes: 11
      actor: {lr: 1e-4, epochs: 6, batch: 128, clip: 0.3, kl: 0.05}
      critic: {lr: 3e-4, epochs: 1}
      prm.name: none
  ppo-7:
    overrides:
      algorithm: {name: ppo, trace: 1}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 12, batch: 128, clip: 0.5, kl: 0.15}
      critic: {lr: 3e-4, epochs: 1}
      prm.name: none
  ppo-8:
    overrides:
      algorithm: {name: ppo, trace: 1, gamma: 0.99}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 256, clip: 0.3, kl: 0.02}
      critic: {lr: 3e-4, epochs: 1}
      prm.name: none
  grpo-5:
    overrides:
      algorithm: {name: grpo, group: 2, scale_advantages: false}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 64, clip: 0.5, kl: 0.05}
      prm.name: none
  grpo-6:
    overrides:
      algorithm: {name: grpo, group: 2}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 128, clip: 0.3, kl: 0.05}
      prm.name: none
  grpo-7:
    overrides:
      algorithm: {name: grpo, group: 3}
      collection.episodes: 33
      actor: {lr: 1e-4, epochs: 8, batch: 128, clip: 0.5, kl: 0.15}
      prm.name: none
  grpo-8:
    overrides:
      algorithm: {name: grpo, group: 2}
      collection.episodes: 22
      actor: {lr: 5e-5, epochs: 8, batch: 64, clip: 0.5, kl: 0.15}
      prm.name: none
  ssma-no-prm-5: {overrides: {prm.name: none}}
  ssma-no-prm-6: {overrides: {prm.name: none, algorithm.rounds: 4}}
  ssma-no-prm-7: {overrides: {prm.name: none, critic: {lr: 3e-5, epochs: 1}}}
  ssma-no-prm-8: {overrides: {prm.name: none, algorithm.rounds: 6, actor.kl: 0.08, critic.epochs: 1}}
  no-critic-5: {overrides: {algorithm.critic: false}}
  no-critic-6: {overrides: {algorithm: {critic: false, prm_weight: 2}}}
  no-critic-7: {overrides: {algorithm: {critic: false, prm_weight: 2}, actor.kl: 0.25}}
  no-critic-8: {overrides: {algorithm: {critic: false, candidates: 16, rounds: 6, prm_weight: 2}}}
