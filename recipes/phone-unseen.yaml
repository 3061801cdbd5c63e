# SSMA on the phone, tested on unseen instances, templates and apps.
extends: phone.yaml
model: {name: tiny-five-apps}
tasks: {train: [train]}
split:
  regimes: [instance, template, app]
  templates: [held_out_template]
  apps: [school, music]
  test: 8
collection: {episodes: 25}
algorithm: {rounds: 4}
budget: {iterations: 100, device_steps: 1000}
eval: {episodes: 50, every: 3}
