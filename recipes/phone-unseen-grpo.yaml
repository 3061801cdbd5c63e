# The same with GRPO.
extends: phone-unseen.yaml
collection: {episodes: 24}
algorithm: {name: grpo, group: 4}
prm: {name: online}
