"""A rule-based PRM. Try it with:

python -m coach.train phone prm.name=examples/custom_prm.py:AvoidRepeats --out runs/custom
"""

from collections.abc import Sequence

from prm import check_prm
from rollout import Candidate, Finish, State


class AvoidRepeats:
    """Marks down an action that was already tried, and finishing before anything has been done."""

    def __init__(self, penalty: float = 1.0) -> None:
        self.penalty = penalty

    def score(self, state: State, candidates: Sequence[Candidate]) -> list[float]:
        tried = {earlier.action for earlier in state.history}
        wasted = [c.action in tried or (isinstance(c.action, Finish) and not tried) for c in candidates]
        return [1 - self.penalty * each for each in wasted]


if __name__ == "__main__":
    check_prm(AvoidRepeats())
    print("AvoidRepeats keeps the contract.")
