# CGL against its baselines, on three orders of the seven apps, and the rest on the first order.
# All share the learning rate that was best for SFT and for CGL on seed 1.
recipe: ../phone-continual.yaml
seeds: [1411, 1412, 1413]
overrides: {continual.shuffle: true}
arms:
  cgl: {}
  sft:
    overrides: {algorithm: {name: offline-sft, steps: 64}, actor.kl: 0}
  grpo:
    overrides: {algorithm: {name: offline-grpo, steps: 64}}
  sft-replay:
    seeds: [1411]
    overrides: {algorithm: {name: offline-sft, steps: 64, replay: 10}, actor.kl: 0}
  no-routing: {seeds: [1411], overrides: {algorithm.routing: false}}
  no-entropy-weight: {seeds: [1411], overrides: {algorithm.entropy_weight: false}}
  no-surgery: {seeds: [1411], overrides: {algorithm.surgery: false}}
