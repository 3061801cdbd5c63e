# phone.yaml with worse and worse PRMs. A flip is fixed for a screen and an action, so it never averages out.
recipe: ../phone.yaml
seeds: [701, 702, 703]
overrides:
  budget.iterations: 5
  eval: {episodes: 55, every: 1, tests: none}
compare: {target: 0.8, subject: flip-30}
arms:
  flip-0: {}
  flip-30: {overrides: {prm.flip: 0.3}}
  flip-50: {overrides: {prm.flip: 0.5}}
  approve-all: {overrides: {prm.name: "approve_all.py:score"}}
  no-prm: {overrides: {prm.name: none}}
