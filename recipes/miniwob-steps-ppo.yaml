# PPO with the start, tasks and actor settings of miniwob-steps.yaml.
extends: miniwob-steps.yaml
algorithm: {name: ppo, gamma: 0.99, trace: 1}
critic: {lr: 3e-4, reply_only: true}
