# PPO with phone.yaml's model, tasks and PRM: the best of eight trials.
extends: phone.yaml
algorithm: {name: ppo, prm_weight: 2, scale_advantages: false}
actor: {epochs: 8, clip: 0.5, kl: 0.1}
critic: {lr: 1e-3, epochs: 1}
