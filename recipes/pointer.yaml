# Rebuilds tiny-pointer: from random weights, a model that reads and points, and knows no app's tasks.
extends: warm-start-policy.yaml
tasks: {train: [practice], eval: [practice]}
