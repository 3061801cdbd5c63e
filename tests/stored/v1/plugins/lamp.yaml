model: {name: tiny-phone, threads: 1}
device: {name: "device.py:Lamp", args: {broken_every: 3}, count: 2}
prm: {name: "rewards.py:LowTaps", args: {others: 0.25}}
algorithm: {name: "algorithm.py:tally", args: {weight: 0.5}, candidates: 3}
tasks: {train: [light]}
collection: {episodes: 4, max_tokens: 12}
actor: {tuning: lora, rank: 2, lr: 0.01}
budget: {iterations: 2}
eval: {episodes: 6, every: 1}
storage: {keep_checkpoints: 1}
