# GRPO with phone.yaml's model, tasks and PRM: the best of eight trials.
extends: phone.yaml
collection: {episodes: 22}
algorithm: {name: grpo, group: 2, prm_weight: 3, scale_advantages: false}
actor: {epochs: 8, clip: 0.5}
