# Teaches a tiny Qwen3-VL, from random weights, to see, point, scroll and type on the built-in phone.
# The demonstrator guesses among tabs and buttons, so the result often takes the wrong path.
# To teach pointing, each reply names its target before the coordinates, and there are drills and a captioning loss.
model: {name: untrained-qwen3-vl, micro_batch: 32, threads: 1}
device: {name: phone, count: 32}
tasks:
  train: [train, tour]  # a tour shows an app's screens, held-out apps included, but none of its tasks
  eval: [train]
collection: {episodes: 160}
algorithm:
  name: sft
  guess: true
  slips: 0.1
  drills: 2
  caption_weight: 2.0
  train_vision: true
actor: {tuning: full, lr: 1e-3, lr_warmup: 100, lr_decay: 3300, batch: 32}
budget: {iterations: 100}
eval: {episodes: 0}
storage: {episodes_gb: 0}
