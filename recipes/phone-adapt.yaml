# For `coach.adapt --recipe`: default SSMA from outcomes alone, since the pretrained PRM has never seen the new app.
extends: phone-unseen.yaml
collection: {episodes: 24}
algorithm: {rounds: null}
prm: {name: online}
actor: {lr: 1e-3, epochs: 2, batch: 32, kl: 0}
budget: {iterations: 8, device_steps: null}
eval: {every: 8}
