# Four trials for every arm of the other studies. The fewest steps to the target wins, and then the higher success.
recipe: ../phone.yaml
seeds: [1, 2]
overrides:
  budget: {iterations: 100, device_steps: 480, success: 0.95}
  eval: {episodes: 55, every: 1, tests: none}
compare: {target: 0.95, subject: ssma-1}
arms:
  ssma-1:
    overrides:
      algorithm: {candidates: 8, rounds: 8, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.15, kl_form: k2}
  ssma-2:
    overrides:
      algorithm: {candidates: 16, rounds: 6, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.3, kl_form: k2}
  ssma-3:
    overrides:
      algorithm: {candidates: 8, rounds: 10, scale_advantages: true}
      actor: {lr: 2e-4, epochs: 2, batch: 32, clip: 0.2, kl: 0.15, kl_form: k2}
  ssma-4:
    overrides:
      algorithm: {candidates: 8, rounds: 14, scale_advantages: true}
      actor: {lr: 1.5e-4, epochs: 3, batch: 64, clip: 0.2, kl: 0.2, kl_form: k2}
  ppo-prm-1:
    overrides:
      algorithm: {name: ppo, prm_weight: 3}
      actor: {lr: 2e-4, epochs: 12, batch: 128, clip: 0.3, kl: 0.1, kl_form: k3}
      critic: {lr: 1e-3, epochs: 1}
  ppo-prm-2:
    overrides:
      algorithm: {name: ppo, prm_weight: 3}
      actor: {lr: 1e-4, epochs: 8, batch: 16, clip: 0.3, kl: 0.15, kl_form: k2}
      critic: {lr: 1e-3, epochs: 1}
  ppo-prm-3:
    overrides:
      algorithm: {name: ppo, prm_weight: 10}
      actor: {lr: 1e-4, epochs: 8, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
      critic: {lr: 1e-3, epochs: 1}
  ppo-prm-4:
    overrides:
      algorithm: {name: ppo, prm_weight: 3}
      actor: {lr: 1.5e-4, epochs: 24, batch: 128, clip: 1, kl: 0.3, kl_form: k2}
      critic: {lr: 1e-3, epochs: 1}
  grpo-prm-1:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 8}
      collection.episodes: 22
      actor: {lr: 2e-4, epochs: 12, batch: 128, clip: 0.3, kl: 0.1, kl_form: k3}
  grpo-prm-2:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 8}
      collection.episodes: 12
      actor: {lr: 1e-4, epochs: 8, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
  grpo-prm-3:
    overrides:
      algorithm: {name: grpo, group: 2, prm_weight: 3}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
  grpo-prm-4:
    overrides:
      algorithm: {name: grpo, group: 4, prm_weight: 8}
      collection.episodes: 44
      actor: {lr: 1e-4, epochs: 6, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
  ppo-1:
    overrides:
      algorithm: {name: ppo, trace: 0.95}
      collection.episodes: 11
      actor: {lr: 1e-4, epochs: 4, batch: 32, clip: 0.3, kl: 0.15, kl_form: k2}
      critic: {lr: 3e-4, epochs: 1}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ppo-2:
    overrides:
      algorithm: {name: ppo, trace: 0.95}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 4, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
      critic: {lr: 1e-3, epochs: 1}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ppo-3:
    overrides:
      algorithm: {name: ppo, trace: 0.5}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 4, batch: 32, clip: 0.3, kl: 0.3, kl_form: k3}
      critic: {lr: 1e-3, epochs: 1}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ppo-4:
    overrides:
      algorithm: {name: ppo, trace: 1}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 8, batch: 128, clip: 0.3, kl: 0.05, kl_form: k2}
      critic: {lr: 3e-4, epochs: 1}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  grpo-1:
    overrides:
      algorithm: {name: grpo, group: 2}
      collection.episodes: 22
      actor: {lr: 1e-4, epochs: 4, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  grpo-2:
    overrides:
      algorithm: {name: grpo, group: 4}
      collection.episodes: 44
      actor: {lr: 1e-4, epochs: 4, batch: 32, clip: 0.5, kl: 0.15, kl_form: k2}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  grpo-3:
    overrides:
      algorithm: {name: grpo, group: 8}
      collection.episodes: 88
      actor: {lr: 1e-4, epochs: 3, batch: 32, clip: 0.5, kl: 0.1, kl_form: k3}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  grpo-4:
    overrides:
      algorithm: {name: grpo, group: 3}
      collection.episodes: 33
      actor: {lr: 1e-4, epochs: 8, batch: 128, clip: 0.3, kl: 0.05, kl_form: k2}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ssma-no-prm-1:
    overrides:
      algorithm: {candidates: 8, rounds: 8, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.15, kl_form: k2}
      critic: {lr: 1e-4, epochs: 3}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ssma-no-prm-2:
    overrides:
      algorithm: {candidates: 16, rounds: 6, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.3, kl_form: k2}
      critic: {lr: 3e-5, epochs: 1}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ssma-no-prm-3:
    overrides:
      algorithm: {candidates: 8, rounds: 10, scale_advantages: true}
      actor: {lr: 2e-4, epochs: 2, batch: 32, clip: 0.2, kl: 0.15, kl_form: k2}
      critic: {lr: 1e-4, epochs: 1}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  ssma-no-prm-4:
    overrides:
      algorithm: {candidates: 8, rounds: 14, scale_advantages: true}
      actor: {lr: 1.5e-4, epochs: 3, batch: 64, clip: 0.2, kl: 0.2, kl_form: k2}
      critic: {lr: 3e-5, epochs: 3}
      prm.name: none
      budget: {success: 0.8, device_steps: 700}
  no-critic-1:
    overrides:
      algorithm: {candidates: 8, rounds: 8, critic: false, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.15, kl_form: k2}
  no-critic-2:
    overrides:
      algorithm: {candidates: 16, rounds: 6, critic: false, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.3, kl_form: k2}
  no-critic-3:
    overrides:
      algorithm: {candidates: 8, rounds: 10, critic: false, scale_advantages: true}
      actor: {lr: 2e-4, epochs: 2, batch: 32, clip: 0.2, kl: 0.15, kl_form: k2}
  no-critic-4:
    overrides:
      algorithm: {candidates: 8, rounds: 14, critic: false, scale_advantages: true}
      actor: {lr: 1.5e-4, epochs: 3, batch: 64, clip: 0.2, kl: 0.2, kl_form: k2}
  one-candidate-1:
    overrides:
      algorithm: {candidates: 1, rounds: 8, baseline: screen, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.15, kl_form: k2}
  one-candidate-2:
    overrides:
      algorithm: {candidates: 1, rounds: 8, baseline: batch, scale_advantages: true}
      actor: {lr: 1e-4, epochs: 4, batch: 64, clip: 0.2, kl: 0.15, kl_form: k2}
  one-candidate-3:
    overrides:
      algorithm: {candidates: 1, rounds: 8, baseline: batch, scale_advantages: true}
      actor: {lr: 2e-4, epochs: 2, batch: 32, clip: 0.2, kl: 0.15, kl_form: k2}
  one-candidate-4:
    overrides:
      algorithm: {candidates: 1, rounds: 8, baseline: batch, scale_advantages: true}
      actor: {lr: 5e-5, epochs: 4, batch: 64, clip: 0.2, kl: 0.3, kl_form: k2}
  filtered-1:
    recipe: ../phone-filtered.yaml
    seeds: [0]  # the one that made the PRM's labels
    overrides: {actor: {lr: 1e-4, epochs: 1}, budget.iterations: 1}
  filtered-2:
    recipe: ../phone-filtered.yaml
    seeds: [0]  # the one that made the PRM's labels
    overrides: {actor: {lr: 3e-4, epochs: 1}, budget.iterations: 1}
  filtered-3:
    recipe: ../phone-filtered.yaml
    seeds: [0]  # the one that made the PRM's labels
    overrides: {actor: {lr: 1e-3, epochs: 1}, budget.iterations: 1}
  filtered-4:
    recipe: ../phone-filtered.yaml
    seeds: [0]  # the one that made the PRM's labels
    overrides: {actor: {lr: 3e-4, epochs: 3}, budget.iterations: 1}
