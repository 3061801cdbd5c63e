"""The PRM that is easiest to game, for prm-sensitivity.yaml."""


def score(state, candidates):
    return [1.0] * len(candidates)
