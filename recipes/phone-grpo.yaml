# GRPO with the demo's model, tasks and PRM: the best trial of studies/tuning.yaml.
extends: phone.yaml
collection: {episodes: 22}
algorithm: {name: grpo, group: 2, prm_weight: 3}
actor: {lr: 1e-4, epochs: 8, clip: 0.5}
