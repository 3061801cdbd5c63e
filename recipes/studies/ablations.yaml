# phone.yaml with one thing changed at a time. Runs go on past the target, as some changes show only later.
recipe: ../phone.yaml
seeds: [401, 402, 403]
overrides:
  budget.iterations: 4
  eval: {episodes: 55, every: 1, tests: none}
compare: {target: 0.95}
arms:
  ssma: {}
  one-round: {overrides: {algorithm.rounds: 1}}
  no-replay: {overrides: {algorithm.replay: 0}}
  all-screens: {overrides: {algorithm.contested_only: false}}
  scaled: {overrides: {algorithm.scale_advantages: true}}
  k3-pull: {overrides: {actor.kl_form: k3}}
  no-pull: {overrides: {actor.kl: 0}}
  paper:  # with phone.yaml's optimizer, since the paper's learning rates are for a 7B model
    overrides:
      algorithm: {candidates: 4, resample: true, returns: paper, gamma: 0.95, prm_weight: 0, contested_only: false,
                  replay: 0, rounds: 1}
      actor.kl: 0
