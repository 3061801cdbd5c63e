# SSMA, GRPO and cloning on unseen instances, templates and apps, at equal device steps.
# First run: python -m coach.train phone-unseen-start
recipe: ../phone-unseen.yaml
seeds: [1402, 1403, 1404]
overrides:
  model: {name: ../../runs/phone-unseen-start, micro_tokens: 600}
  eval: {episodes: 1, tests: end}  # all share one start, which benchmarks/unseen.py tests once
compare: {subject: ssma}
arms:
  ssma: {}
  grpo: {recipe: ../phone-unseen-grpo.yaml}
  cloning:  # the ceiling: the solver shows every step
    seeds: [1402]
    overrides:
      algorithm: {name: sft, slips: 0}
      actor: {lr: 6e-4, lr_warmup: 5, lr_decay: 370, batch: 6}
