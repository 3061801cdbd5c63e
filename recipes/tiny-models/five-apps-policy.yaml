# Teaches tiny-pointer the training templates. As in warm-start-policy.yaml, it guesses among tabs and buttons.
model: {name: tiny-pointer, micro_batch: 32, threads: 1}
device: {name: phone, count: 32, args: {practice: 0.5}}  # or it would forget how to meet a new task
tasks: {train: [train], max_steps: 14}
collection: {episodes: 160}
algorithm: {name: sft, guess: true, slips: 0.1}
actor: {tuning: full, lr: 1e-3, lr_warmup: 30, lr_decay: 700, batch: 32}
budget: {iterations: 24}
eval: {episodes: 0}
storage: {episodes_gb: 0}
