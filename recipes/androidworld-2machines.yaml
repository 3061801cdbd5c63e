# Full fine-tuning on two machines. Set-up: docs/cluster.md. Never run on a GPU.
# Add cluster.address=HOST:29500 and --machine 0 or 1. Machine 0 runs emulators 1 to 4, and machine 1 the rest.
# Hardware: eight 80 GB GPUs, 320 GB of main memory and 500 GB of disk. The two machines share that disk.
extends: androidworld-8gpu.yaml
model: {micro_tokens: 16000, vision_cache_mb: 512}
cluster: {machines: 2, gpus: [0, 1, 2, 3, 4, 5, 6], zero: 3}
sglang: {gpus: [7]}
actor: {tuning: full, lr: 1e-6}
storage: {checkpoint_every: 5}  # a checkpoint takes 92 GB
