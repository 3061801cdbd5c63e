# For `coach.adapt --recipe`: GRPO from outcomes alone, since the PRM has never seen the new app either.
extends: phone-unseen.yaml
split: {test: 8}
collection: {episodes: 64}
algorithm: {name: grpo, group: 8}
prm: {name: none}
actor: {lr: 1e-3, epochs: 1, kl: 0.02}
budget: {iterations: 20, device_steps: null}
eval: {every: 10}
