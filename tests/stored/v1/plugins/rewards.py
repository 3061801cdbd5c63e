from rollout import Tap


class LowTaps:
    def __init__(self, others):
        self.others = others

    def score(self, state, candidates):
        height = state.screen.size[1]
        return [each.action.y / height if isinstance(each.action, Tap) else self.others for each in candidates]
