# Episodes to label by their outcome. Each is one click, so the outcome is that click's true label.
extends: miniwob
collection: {episodes: 300}
algorithm: {name: collect, candidates: 1}
budget: {iterations: 3}
eval: {episodes: 0}
