# SSMA on MiniWoB++ in Chromium, from screenshots alone and with no labels. It first trains its own starting model.
model: {name: miniwob-start.yaml, micro_batch: 32, threads: 1}
device: {name: miniwob, count: 3, args: {max_steps: 1, reload: false}}
tasks: {train: [click-tab, focus-text-2, click-dialog-2]}
collection: {episodes: 48}
actor: {tuning: full, lr: 1e-4, lr_warmup: 20, kl: 0.1, batch: 16, epochs: 1}
budget: {iterations: 30}
eval: {episodes: 300, every: 30}
