# Teaches tiny-phone to plan in words. The demonstrator guesses among tabs and buttons, and whether to ask.
extends: phone-planner.yaml
model: {name: tiny-phone, micro_batch: 32, threads: 1}
device: {count: 32}
tasks: {train: [train, ask, told]}
collection: {episodes: 165}
algorithm: {name: sft, guess: true, slips: 0.1}
prm: {name: none}
actor: {lr: 1e-3, lr_warmup: 30, lr_decay: 700, batch: 32, epochs: 1}
budget: {iterations: 18}
eval: {episodes: 0}
storage: {episodes_gb: 0}
