# From random weights, a model that reads and points. The tasks' words are swapped, so it meets every word.
extends: warm-start-policy.yaml
device: {args: {swapped: 1}}
tasks: {train: [train]}
