# PPO with the demo's model, tasks and PRM: the best trial of studies/tuning.yaml.
extends: phone.yaml
algorithm: {name: ppo, prm_weight: 10}
actor: {lr: 1e-4, epochs: 8, clip: 0.5}
critic: {lr: 1e-3, epochs: 1}
