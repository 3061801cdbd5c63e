# A tiny Qwen2.5-VL that knows UI-TARS-1.5's syntax and nothing else, to try a set-up on a CPU.
model: {name: untrained-qwen2.5-vl, threads: 1}
format: {name: ui-tars-1.5, args: {screenshots: 2}}
device: {name: "rollout.devices.scribbles:Scribbles", count: 4}
collection: {episodes: 8, max_tokens: 24}
algorithm: {name: sft, slips: 0}
actor: {tuning: full, lr: 2e-3, lr_warmup: 5, lr_decay: 150, batch: 2}
budget: {iterations: 12}
eval: {episodes: 0}
storage: {checkpoint_every: 12, episodes_gb: 0}
