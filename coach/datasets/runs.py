"""A run's successful episodes, as demonstrations."""

from collections.abc import Iterator
from pathlib import Path

from coach.datasets.marks import MARKS, Marks, name_of, read_marks
from prm.labels import INDEX
from rollout.data import Demonstration, Shown
from rollout.errors import InputError
from rollout.store import EpisodeStore
from rollout.types import BY_A_PERSON, Episode


def holds_episodes(path: Path) -> bool:
    return (path / "episodes").is_dir()


def files_of(run: Path) -> list[Path]:
    """All that decides its demonstrations."""
    store = EpisodeStore(run / "episodes")
    return [*map(store.index, store.batches()), *filter(Path.is_file, [run / MARKS / INDEX])]


def read_successes(run: Path) -> Iterator[Demonstration]:
    store, marks, seen, found = EpisodeStore(run / "episodes"), read_marks(run), 0, False
    for episode in (episode for batch in store.batches() for episode in store.read(batch)):
        seen += 1
        if episode.outcome and episode.success and not episode.outcome.solved_at_reset:
            shown = _demonstration(episode, marks.get(name_of(episode), {}))
            if any(step.taught for step in shown.steps):
                found = True
                yield shown
    if not found:
        raise InputError(f"{run}: none of its {seen:,} episodes is a success to learn from. Record or collect more.")


def _demonstration(episode: Episode, marks: Marks) -> Demonstration:
    """Where a person took over, the policy had gone wrong, so its steps are only history unless marked right."""
    by_hand = [step.chosen.policy_version == BY_A_PERSON for step in episode.steps]
    steps = [
        Shown(
            *("", step.state.instruction, step.state.screen, "", action),
            elements=step.state.elements,
            reply=step.chosen.text,
            taught=marks.get(number, by_hand[number] or not any(by_hand)),
        )
        for number, step in enumerate(episode.steps)
        if (action := step.chosen.device_action)  # an invalid reply changed nothing
    ]
    return Demonstration(name_of(episode), tuple(steps))
