# The same with GRPO.
extends: phone-unseen.yaml
collection: {episodes: 24}
algorithm: {name: grpo, group: 4}
prm: {name: online}
actor: {lr_decay: 300}  # it updates on every screen, and SSMA on about half
