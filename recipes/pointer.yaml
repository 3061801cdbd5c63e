# Rebuilds tiny-pointer: from random weights, a model that reads and points, and knows no app's tasks.
extends: warm-start-policy.yaml
device: {args: {practice: 1}}
tasks: {train: [train]}
