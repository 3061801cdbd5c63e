"""A PRM that judges a step by the screen that followed. Try it with:

python -m coach.train phone prm.name=examples/hindsight_prm.py:changed_something --out runs/hindsight
"""

from prm import check_prm
from rollout import AskUser, Candidate, Finish, State, Wait


def changed_something(state: State, candidate: Candidate, after: State) -> float:
    """Objects to an action that changed nothing. It compares elements, since a clock or a cursor changes pixels."""
    if isinstance(candidate.action, Finish | Wait | AskUser):  # these are not meant to
        return 1.0
    return float(after.elements != state.elements)


changed_something.needs_elements = True

if __name__ == "__main__":
    check_prm(changed_something)
    print("changed_something keeps the contract.")
