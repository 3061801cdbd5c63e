"""Batches that need no device: demonstrated steps, and labelled episodes."""

import logging
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

from coach.config.needs import DemonstratedSteps
from coach.datasets.examples import Example, examples
from coach.datasets.labels import LabelBatch, Place, labelled_groups
from coach.training.loop import BatchSource
from coach.training.state import RunState
from prm.labels import SPLITS, LabelSet
from rollout.data import Demonstration
from rollout.errors import InputError
from rollout.model.backbone import Backbone
from rollout.seeds import derive_seed
from rollout.types import LabelledGroup

T = TypeVar("T")

NEAR_CHANCE = 0.6  # an AUROC

log = logging.getLogger(__name__)


class StepSource(BatchSource):
    def __init__(self, state: RunState, wanted: DemonstratedSteps, own: list[Example], old: list[Example]) -> None:
        """`old` is all that it gets of earlier stages."""
        super().__init__(state)
        self.wanted, self.own, self.old = wanted, own, old

    def next_batch(self, iteration: int, should_stop: Callable[[], bool]) -> list[Example]:
        """Replayed steps take their share of each iteration."""
        replayed = min(len(self.old), int(self.wanted.steps * self.wanted.replay_share))
        new = share_of_pass(self.own, self.wanted.steps - replayed, iteration - 1, self.recipe.seed)
        return [*new, *Random(derive_seed(self.recipe.seed, "replay", iteration - 1)).sample(self.old, replayed)]

    def summary(self, finished: bool) -> dict[str, Any]:
        return super().summary(finished) | {"steps": len(self.own)}


def trainable_steps(demonstrations: Sequence[Demonstration], backbone: Backbone, format: str) -> list[Example]:
    every = [step for each in demonstrations for step in examples(each, backbone)]
    steps, shown = (
        [step for step in every if step.chosen.action],
        sum(step.taught for each in demonstrations for step in each.steps),
    )
    cause = f"have no instruction, or an action that format.name {format} cannot say"
    if not steps:
        raise InputError(f"data.train: all {shown} steps {cause}. Use another format, or other files.")
    if len(steps) < shown:
        example = next((f", such as: {step.chosen.text}" for step in every if not step.chosen.action), "")
        log.warning("%d of %d steps are not trained on: they %s%s.", shown - len(steps), shown, cause, example)
    return steps


class LabelSetSource(BatchSource):
    def __init__(self, state: RunState, episodes: int, sets: Sequence[LabelSet], backbone: Backbone) -> None:
        super().__init__(state)
        self.episodes, self.backbone = episodes, backbone
        self.places: dict[str, list[Place]] = {split: [] for split in SPLITS}
        for labels in sets:
            for offset, episode in labels.scan():
                self.places[episode.split].append((labels, offset))
        self.good_share = sum(s.count("train", "good") for s in sets) / sum(s.count("train") for s in sets)

    def next_batch(self, iteration: int, should_stop: Callable[[], bool]) -> LabelBatch:
        recipe, held_out = self.recipe, self.places["validation"]
        due = held_out and (iteration == recipe.budget.iterations or iteration % recipe.eval.every == 0)
        train = self._load(share_of_pass(self.places["train"], self.episodes, iteration - 1, recipe.seed))
        validation = self._load(Random(0).sample(held_out, min(len(held_out), self.episodes))) if due else []
        return LabelBatch(train, validation, self.good_share)

    def summary(self, finished: bool) -> dict[str, Any]:
        row = self.progress.row
        check = {name.removeprefix("validation/"): row[name] for name in row if name.startswith("validation/")}
        return super().summary(finished) | {"validation": check, "warnings": _warnings(check.get("auroc"))}

    def _load(self, places: Sequence[Place]) -> list[LabelledGroup]:
        if not (groups := labelled_groups(places, self.backbone)):
            format = self.recipe.format.name
            raise InputError(f"format.name: {format} can say none of the labelled actions. Use another.")
        return groups


def _warnings(auroc: float | None) -> list[str]:
    if auroc is None or not auroc < NEAR_CHANCE:
        return []
    return [
        f"The PRM is hardly better than guessing (AUROC {auroc:.2f}), so calibrated rewards are almost all equal and "
        "teach nothing. Give it more labels or more budget.iterations."
    ]


def share_of_pass(items: Sequence[T], most: int, iterations_done: int, seed: int) -> list[T]:
    """The next iteration's items. Each pass has all of them once, in a new order and in equal shares."""
    per_pass = math.ceil(len(items) / most)
    passes, turn = divmod(iterations_done, per_pass)
    return Random(derive_seed(seed, passes)).sample(items, len(items))[turn::per_pass]
