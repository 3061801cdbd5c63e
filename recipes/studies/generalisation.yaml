# SSMA and GRPO on unseen instances, templates and apps, at equal device steps.
recipe: ../phone-unseen.yaml
seeds: [801, 802, 803]
overrides: {eval.every: 100}
compare: {subject: ssma}
arms:
  ssma: {}
  grpo: {recipe: ../phone-unseen-grpo.yaml}
  ssma-curriculum: {overrides: {curriculum.by: budget}}
  grpo-curriculum: {recipe: ../phone-unseen-grpo.yaml, overrides: {curriculum.by: budget}}
