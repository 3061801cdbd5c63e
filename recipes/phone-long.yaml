# Default SSMA on the built-in phone's long tasks, from outcomes alone, on a CPU.
model: {name: tiny-long, micro_batch: 32, threads: 1}
device: {name: phone, count: 36, args: {long: true}}
collection: {episodes: 12}
actor: {tuning: full, lr: 1e-4, epochs: 4, batch: 32}
budget: {device_steps: 4000}
eval: {episodes: 72, every: 2}
