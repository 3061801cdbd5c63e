# PPO from the demo's cold start, with the same online PRM.
extends: demo.yaml
model: {fresh_critic: true}
algorithm: {name: ppo, trace: 1}
actor: {lr: 1e-4, epochs: 12, batch: 128, clip: 0.5, kl: 0.15, kl_form: k2}
critic: {lr: 3e-4}
