# Five algorithms for the tiny planner, each with 24 episodes an iteration. On seed 1, the two PPO arms had two trials
# each and the others one. All but the first have the same PRM.
recipe: ../phone-planner-dense.yaml
seeds: [911, 912, 913]
overrides:
  budget: {iterations: 16, success: 0.9}
  eval: {episodes: 72, every: 1, tests: end}
compare: {subject: ssma}
arms:
  terminal-ppo:
    overrides:
      algorithm: {name: ppo, group: 2, trace: 0.8}
      prm.name: none
      actor: {lr: 1e-4, kl: 0.02}
  dense-ppo: {}
  gigpo:
    overrides:
      algorithm: {name: gigpo, group: 2, prm_weight: 3, scale_advantages: false}
      actor.lr: 1e-4
  gigppo: {overrides: {algorithm: {name: gigppo, group: 2, trace: 0.5}}}
  ssma: {recipe: ../phone-planner.yaml}
