# A pretrained model through the same trainer, sized to run on a CPU in minutes. It is a check, not a result.
model: {name: smolvlm-start.yaml, micro_batch: 4}
device: {name: phone, count: 4, args: {width: 192, height: 448}}
tasks: {train: [settings.flip_switch, settings.ask_battery], max_steps: 3}
collection: {episodes: 4, max_tokens: 20}
algorithm: {candidates: 4}
prm: {name: ../examples/custom_prm.py:AvoidRepeats}
actor: {lr: 1e-5, kl: 0.05, batch: 8}
budget: {iterations: 3}
eval: {episodes: 0}
