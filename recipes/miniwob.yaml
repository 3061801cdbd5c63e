# SSMA on MiniWoB++ in Chromium, from screenshots alone and with no PRM. It first trains its own starting model.
model: {name: miniwob-start.yaml, micro_batch: 32, threads: 1}
device: {name: miniwob, count: 4, args: {max_steps: 1, reload: false}}
tasks: {train: [click-tab, focus-text-2, click-dialog-2, click-test-2]}
collection: {episodes: 48}
algorithm: {name: ssma, candidates: 8, scale_advantages: true, replay: 144, replay_window: 20}
actor: {tuning: full, lr: 2e-4, kl: 0.02, batch: 16, epochs: 2}
critic: {tuning: full, lr: 3e-4, warmup: 8, batch: 16}
budget: {iterations: 25}
eval: {episodes: 200, every: 25}
