# PPO from the demo's cold start: the settings of the arm ppo in studies/sssa-vs-ssma.yaml, but with 11 episodes an iteration.
extends: demo.yaml
algorithm: {name: ppo, trace: 1}
actor: {lr: 1e-4, epochs: 12, batch: 128, clip: 0.5, kl: 0.15, kl_form: k2}
critic: {lr: 3e-4}
