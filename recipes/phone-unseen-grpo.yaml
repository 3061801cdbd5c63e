# The same with GRPO.
extends: phone-unseen.yaml
collection: {episodes: 24}
algorithm: {name: grpo, group: 4}
prm: {name: online}
actor:
  lr: 7e-5  # a trial at SSMA's rate solved 50 of 114 episodes, and one at this rate 62
  lr_decay: 300  # it updates on every screen, and SSMA on about half
