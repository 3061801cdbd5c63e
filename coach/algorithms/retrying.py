"""On a task that has only ever failed, doing the same again teaches nothing. So another candidate is executed."""

from collections import Counter
from collections.abc import Mapping, Sequence

from coach.algorithms.rehearsing import view
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, State

Failures = Mapping[str, int]  # episodes that made a move, by its digest, so that a checkpoint can hold them


def count_failures(episodes: Sequence[Episode]) -> dict[str, int]:
    """Of the tasks that none of these episodes solved."""
    played = [(_task(each.steps[0].state), each) for each in episodes if each.steps]
    solved, failures = {task for task, each in played if each.success}, Counter[str]()
    for task, episode in played:
        if task not in solved:
            moves = (_move(_place(step.state), step.chosen) for step in episode.steps if step.chosen.action)
            failures.update(dict.fromkeys(moves, 1))
    return dict(failures)


def least_failed_first(state: State, candidates: tuple[Candidate, ...], failures: Failures) -> tuple[Candidate, ...]:
    """The order changes only if the first has failed here more often than a valid rival."""
    place = _place(state)
    counts = {row: failures.get(_move(place, each), 0) for row, each in enumerate(candidates) if each.action}
    best = min(counts, key=counts.__getitem__) if counts.get(0) else 0
    return candidates[best], *candidates[:best], *candidates[best + 1 :]


def _task(state: State) -> int:
    """The same instruction from the same first screen."""
    screens, elements = (*state.earlier_screens, state.screen), (*state.earlier_elements, state.elements)
    return derive_seed(state.instruction, elements[0] or screens[0].digest)


def _place(state: State) -> int:
    return derive_seed(_task(state), view(state))


def _move(place: int, candidate: Candidate) -> str:
    return f"{derive_seed(place, candidate.action):x}"
