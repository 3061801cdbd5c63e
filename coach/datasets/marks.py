"""RUN/marks: the steps that a person has marked right or wrong in the viewer. It is a label set."""

from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from prm.labels import MANIFEST, Label, LabelledEpisode, LabelledStep, LabelSet, choose_split, rewrite_labels
from rollout.seeds import derive_seed
from rollout.types import Episode

MARKS = "marks"
SOURCE = "marked in the viewer"

Marks = dict[int, bool]  # by step, from 0: whether it is right


def name_of(episode: Episode) -> str:
    """By what happened, since a resumed run may store another episode in the same place."""
    steps = [(step.state.screen.digest, step.chosen.text) for step in episode.steps]
    return f"{episode.task.template}:{episode.task.seed}:{derive_seed(steps):x}"


def read_marks(run: Path) -> dict[str, Marks]:
    """By the episode's name."""
    return {
        name: {number: step.labels[0].value == 1 for number, step in enumerate(episode.steps) if step.labels}
        for name, episode in _read(run / MARKS).items()
    }


def set_mark(run: Path, episode: Episode, step: int, right: bool | None) -> None:
    """None takes the mark away. The set has its own copy of the episode, which the run may delete."""
    (folder := run / MARKS).mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        marked, task = _read(folder), episode.task
        plain = tuple(LabelledStep(each.state, each.chosen, ()) for each in episode.steps)
        own = LabelledEpisode(name_of(episode), f"{task.template}:{task.seed}", task.template, plain)
        own = marked.get(own.name) or replace(own, split=choose_split(own, "task"))
        steps = list(own.steps)
        labels = () if right is None else (Label(steps[step].chosen, float(right), SOURCE),)
        steps[step] = replace(steps[step], labels=labels)
        marked[own.name] = replace(own, steps=tuple(steps))
        rewrite_labels(folder, {"by": SOURCE}, list(marked.values()))


def _read(folder: Path) -> dict[str, LabelledEpisode]:
    return {each.name: each for _, each in LabelSet(folder).scan()} if (folder / MANIFEST).exists() else {}
