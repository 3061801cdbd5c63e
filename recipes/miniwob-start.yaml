# Behaviour cloning for miniwob.yaml: a tiny model learns to click some control, whatever the instruction says.
model: {name: untrained-qwen3-vl, micro_batch: 32, threads: 1}
device: {name: miniwob, count: 3, args: {max_steps: 1, reload: false}}
tasks: {train: [click-tab, focus-text-2, click-dialog-2]}
collection: {episodes: 201}
algorithm: {name: sft, guess: true, caption_weight: 2.0, train_vision: true}
actor: {tuning: full, lr: 1e-3, lr_warmup: 30, lr_decay: 640, batch: 16, epochs: 6}
budget: {iterations: 8}
eval: {episodes: 0}
