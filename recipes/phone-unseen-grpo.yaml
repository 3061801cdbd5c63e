# The same with GRPO, at its best of three trials on seed 1. The settings of phone-grpo.yaml make this model worse.
extends: phone-unseen.yaml
collection: {episodes: 26}
algorithm: {name: grpo, group: 2, prm_weight: 3, scale_advantages: false}
actor: {lr: 5e-5, epochs: 4, clip: 0.2}
