# For `coach.adapt --recipe`, after phone-unseen: the same SSMA, for as long as a few instances need.
extends: phone-unseen.yaml
collection: {episodes: 16}
actor: {lr: 1e-4, lr_decay: 160}
budget: {iterations: 5, device_steps: null}
eval: {episodes: 1}
