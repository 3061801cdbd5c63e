"""A run's successful episodes, as demonstrations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from coach.datasets.marks import MARKS, Marks, name_of, read_marks
from prm.labels import INDEX
from rollout.data import Demonstration, Shown
from rollout.errors import InputError
from rollout.store import EpisodeStore
from rollout.types import BY_A_PERSON, Episode

KEPT = 32  # instructions of each template, which bounds the memory that rehearsal takes


def holds_episodes(path: Path) -> bool:
    return (path / "episodes").is_dir()


def files_of(run: Path) -> list[Path]:
    """All that decides its demonstrations."""
    store = EpisodeStore(run / "episodes")
    return [*map(store.index, store.batches()), *filter(Path.is_file, [run / MARKS / INDEX])]


def read_successes(run: Path) -> Iterator[Demonstration]:
    if not has_successes(run):
        seen = sum(1 for _ in _episodes(run))
        raise InputError(f"{run}: none of its {seen:,} episodes is a success to learn from. Record or collect more.")
    return (shown for _, shown in _successes(run))


def has_successes(run: Path) -> bool:
    return holds_episodes(run) and any(_successes(run))


def to_keep(runs: Iterable[Path]) -> list[Demonstration]:
    """The shortest success of each instruction, for each template's latest instructions.

    A template with fewer than the others repeats them, since what was seldom solved is the first to be forgotten.
    """
    kept = defaultdict[str, dict[str, Demonstration]](dict)
    for template, shown in (found for run in runs for found in _successes(run)):
        own, instruction = kept[template], shown.steps[0].instruction
        own[instruction] = min(shown, own.pop(instruction, shown), key=lambda each: len(each.steps))
        if len(own) > KEPT:
            del own[next(iter(own))]
    most = max(map(len, kept.values()), default=0)
    return [shown for own in kept.values() for shown in islice(cycle(own.values()), most)]


def _episodes(run: Path) -> Iterator[Episode]:
    store = EpisodeStore(run / "episodes")
    return (episode for batch in store.batches() for episode in store.read(batch))


def _successes(run: Path) -> Iterator[tuple[str, Demonstration]]:
    """Each with its template."""
    marks = read_marks(run)
    for episode in _episodes(run):
        if episode.outcome and episode.success and not episode.outcome.solved_at_reset:
            shown = _demonstration(episode, marks.get(name_of(episode), {}))
            if any(step.taught for step in shown.steps):
                yield episode.task.template, shown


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
