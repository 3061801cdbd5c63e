# The same planner by PPO, on dense rewards from its PRM and on the outcome.
extends: phone-planner.yaml
algorithm: {name: dense-ppo, group: 2, trace: 0.5}
actor: {lr: 1.5e-4, epochs: 4, clip: 0.5, kl: 0.1}
critic: {lr: 1e-3, epochs: 2}
budget: {iterations: 10}
