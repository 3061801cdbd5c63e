"""On a task that has only ever failed, doing the same again teaches nothing. So another candidate is executed."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, State

Failures = Mapping[str, int]  # episodes that made a move, by its digest, so that a checkpoint can hold them


def count_failures(episodes: Sequence[Episode]) -> dict[str, int]:
    """Of the tasks that none of these episodes solved."""
    played = [each for each in episodes if each.steps]
    solved = {_task(each.steps[0].state) for each in played if each.success}
    lost = (each for each in played if _task(each.steps[0].state) not in solved)
    moves = ({_move(step.state, step.chosen): 1 for step in each.steps if step.chosen.action} for each in lost)
    return dict(Counter(move for own in moves for move in own))


def least_failed_first(state: State, candidates: tuple[Candidate, ...], failures: Failures) -> tuple[Candidate, ...]:
    """The order changes only if the first has failed here more often than a valid rival."""
    counts = {row: failures.get(_move(state, each), 0) for row, each in enumerate(candidates) if each.action}
    best = min(counts, key=counts.__getitem__) if counts.get(0) else 0
    return candidates[best], *candidates[:best], *candidates[best + 1 :]


def _task(state: State) -> int:
    """The same instruction from the same first screen."""
    screens, elements = (*state.earlier_screens, state.screen), (*state.earlier_elements, state.elements)
    return derive_seed(state.instruction, elements[0] or screens[0].digest)


def _move(state: State, candidate: Candidate) -> str:
    return f"{derive_seed(_task(state), state.elements or state.screen.digest, candidate.action):x}"
