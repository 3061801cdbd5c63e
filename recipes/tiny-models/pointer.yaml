# Rebuilds tiny-pointer. Made-up tasks teach it to follow an instruction, and undo what it knew of the real ones' shapes.
model: {name: pointer-start.yaml, micro_batch: 32, threads: 1}
device: {name: phone, count: 32, args: {practice: 1}}
tasks: {train: [shop.tour, planner.tour, chat.tour, travel.tour, settings.tour], max_steps: 12}
collection: {episodes: 240}
algorithm: {name: sft, slips: 0.05}
actor: {tuning: full, lr: 1e-3, lr_warmup: 30, lr_decay: 1400, batch: 32}
budget: {iterations: 40}
eval: {episodes: 0}
storage: {episodes_gb: 0}
