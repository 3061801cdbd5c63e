version: 1
recipe: ssma/recipe.yaml
seeds: [1, 2]
compare: {target: 0.8}
per_run: {cores: 1}
arms:
  ssma: {}
  ppo: {overrides: {algorithm.name: ppo}}
