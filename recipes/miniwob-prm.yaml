# A PRM and a critic from those labels. Name both inputs: model.name=runs/miniwob-collect algorithm.data=labels/miniwob
model: {name: miniwob-start.yaml, micro_batch: 32, threads: 1}
algorithm: {name: offline-prm}
critic: {tuning: full, lr: 5e-4, lr_warmup: 20, lr_decay: 700, batch: 16}  # the PRM is trained with the critic's settings
budget: {iterations: 15}
eval: {every: 3}
