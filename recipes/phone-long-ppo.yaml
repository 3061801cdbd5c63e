# PPO on the long tasks, with SSMA's online PRM: its best trial in studies/tuning.yaml.
extends: phone-long.yaml
algorithm: {name: ppo, trace: 1, gamma: 0.99, prm_weight: 8, reuse: 2}
prm: {name: online}
actor: {lr: 2e-4, epochs: 3, batch: 64, clip: 0.8, kl: 0.2, kl_form: k2}
critic: {lr: 3e-4}
