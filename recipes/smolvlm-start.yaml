# Teaches SmolVLM-256M the compact action syntax from a few demonstrations, for smolvlm.yaml.
model: {name: HuggingFaceTB/SmolVLM-256M-Instruct, max_pixels: 65536, micro_batch: 4}
device: {name: phone, count: 4, args: {width: 192, height: 448}}
tasks: {train: [settings.flip_switch, settings.ask_battery]}
collection: {episodes: 8}
algorithm: {name: sft, slips: 0}
actor: {lr: 1e-3, lr_warmup: 3, batch: 4}
budget: {iterations: 5}
eval: {episodes: 0}
