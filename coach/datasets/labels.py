"""Label sets, as a PRM is trained on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random

from coach.config.needs import LabelledEpisodes
from coach.config.schema import Recipe
from coach.datasets.demonstrations import frequent_words
from coach.datasets.reformatting import reformat
from prm.labels import LabelSet
from rollout.errors import InputError
from rollout.model.backbone import Backbone
from rollout.types import LabelledGroup

FIRST_LABELS = 4096  # half of what the probes remember

Place = tuple[LabelSet, int]  # of an episode


@dataclass(frozen=True)
class LabelBatch:
    train: list[LabelledGroup]
    validation: list[LabelledGroup]  # empty unless a validation is due
    good_share: float  # of all training labels


def open_training_labels(wanted: LabelledEpisodes, key: str = "algorithm.data") -> list[LabelSet]:
    if not wanted.folders:
        raise InputError("algorithm.data: names no labels. Add algorithm.data=DIR, a folder that coach.label wrote.")
    sets = [LabelSet(Path(folder)) for folder in wanted.folders]
    for labels in sets:
        if not labels.manifest["finished"]:
            raise InputError(f"{key}: {labels.folder} is not whole. Run its coach.label command again.")
    total, good = (sum(labels.count("train", what) for labels in sets) for what in ("labels", "good"))
    if not total:
        raise InputError(f"{key}: none of these labels is in the train split. Label again with --split train.")
    if not 0 < good < total:
        raise InputError(f"{key}: {good} of {total} training labels are good. Add labels of the missing kind.")
    if wanted.validation and not sum(labels.count("validation") for labels in sets):
        raise InputError("algorithm.calibrate: needs a validation split. Label more tasks, or set it to false.")
    return sets


def open_first_labels(recipe: Recipe) -> list[LabelSet]:
    """Those that the online PRM starts from."""
    return open_training_labels(LabelledEpisodes(recipe.prm.labels, 0, validation=False), "prm.labels")


def first_labels(recipe: Recipe, backbone: Backbone) -> list[list[LabelledGroup]]:
    """Training episodes at random, until they have FIRST_LABELS."""
    places = [(own, at) for own in open_first_labels(recipe) for at, episode in own.scan() if episode.split == "train"]
    episodes, count = [], 0
    for place in Random(recipe.seed).sample(places, len(places)):
        if count < FIRST_LABELS and (groups := labelled_groups([place], backbone)):
            episodes.append(groups)
            count += sum(len(group.labels) for group in groups)
    return episodes


def label_words(sets: Sequence[LabelSet]) -> list[str]:
    steps = (step for labels in sets for _, episode in islice(labels.scan(), 10_000) for step in episode.steps)
    return frequent_words(step.state.instruction for step in steps)


def labelled_groups(places: Sequence[Place], backbone: Backbone) -> list[LabelledGroup]:
    return [
        LabelledGroup(step.state, tuple(x.candidate for x in step.labels), tuple(x.value for x in step.labels))
        for labels, offset in places
        for step in reformat(labels.fetch(offset), backbone).steps
        if step.labels
    ]
