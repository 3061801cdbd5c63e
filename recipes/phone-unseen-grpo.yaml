# The same with GRPO, whose settings are those of phone-grpo.yaml.
extends: phone-unseen.yaml
collection: {episodes: 26}
algorithm: {name: grpo, group: 2, prm_weight: 3, scale_advantages: false}
actor: {epochs: 8, clip: 0.5}
