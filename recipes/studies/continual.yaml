# CGL against its baselines, on three orders of the seven apps, and the rest on the first order.
# CGL, SFT and GRPO each take their best of three trials on seed 1, by final step accuracy.
recipe: ../phone-continual.yaml
seeds: [811, 812, 813]
overrides: {continual.shuffle: true}
arms:
  cgl: {}
  sft:
    overrides: {algorithm: {name: offline-sft, steps: 64}, actor: {lr: 4e-4, kl: 0}}
  grpo:
    overrides: {algorithm: {name: offline-grpo, steps: 64}, actor: {lr: 1e-4, batch: 16}}
  sft-kl:
    seeds: [811]
    overrides: {algorithm: {name: offline-sft, steps: 64}, actor: {lr: 4e-4, kl: 0.1}}
  sft-replay:
    seeds: [811]
    overrides: {algorithm: {name: offline-sft, steps: 64, replay: 10}, actor: {lr: 4e-4, kl: 0}}
  no-routing: {seeds: [811], overrides: {algorithm.routing: false}}
  no-entropy-weight: {seeds: [811], overrides: {algorithm.entropy_weight: false}}
  no-surgery: {seeds: [811], overrides: {algorithm.surgery: false}}
  online-ssma:  # from outcomes alone
    seeds: [811]
    overrides:
      device.count: 32
      algorithm.name: ssma
      collection.episodes: 48
      actor: {lr: 1e-4, batch: 64, epochs: 2, kl: 0.02}
      budget.iterations: 4
