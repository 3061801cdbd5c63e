"""Trains a PRM, and pretrains the critic, on label sets. No device is needed."""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coach.agent import Agent
from coach.books import Books
from coach.engine import Metrics
from coach.passes import share_of_pass
from coach.restating import restate
from coach.runs import Run
from coach.schema import OfflinePRM, Recipe
from coach.updates import CriticItem, critic_loss
from prm.labels import GOOD, LabelSet
from prm.learned import balancing_weights, fit_calibration, label_loss
from prm.quality import agreement
from rollout.errors import InputError
from rollout.seeds import derive_seed
from rollout.types import Group

VOCABULARY = 2000
NEAR_CHANCE = 0.6  # an AUROC

Place = tuple[LabelSet, int]  # of an episode

log = logging.getLogger(__name__)


def open_training_labels(options: OfflinePRM) -> list[LabelSet]:
    if not options.data:
        raise InputError("algorithm.data: names no labels. Add algorithm.data=DIR, a folder that coach.label wrote.")
    sets = [LabelSet(Path(folder)) for folder in options.data]
    for labels in sets:
        if not labels.manifest["finished"]:
            raise InputError(f"algorithm.data: {labels.folder} is not whole. Run its coach.label command again.")
    total, good = (sum(labels.count("train", what) for labels in sets) for what in ("labels", "good"))
    if not 0 < good < total:
        raise InputError(f"algorithm.data: {good} of {total} training labels are good. Add labels of the missing kind.")
    if options.calibrate and not sum(labels.count("validation") for labels in sets):
        raise InputError("algorithm.calibrate: needs a validation split. Label more tasks, or set it to false.")
    return sets


def label_words(sets: Sequence[LabelSet]) -> list[str]:
    """The words that an untrained tiny model should have as single tokens."""
    steps = (step for labels in sets for _, episode in islice(labels.scan(), 10_000) for step in episode.steps)
    return frequent_words(step.state.instruction for step in steps)


def frequent_words(texts: Iterable[str]) -> list[str]:
    words = Counter(word for text in texts for word in re.findall(r"\w+", text.lower()))
    return sorted(word for word, _ in words.most_common(VOCABULARY))


class OfflineTrainer:
    def __init__(self, recipe: Recipe, options: OfflinePRM, run: Run, agent: Agent, sets: Sequence[LabelSet]) -> None:
        self.recipe, self.options, self.agent = recipe, options, agent
        self.places: dict[str, list[Place]] = {"train": [], "validation": [], "test": []}
        for labels in sets:
            for offset, episode in labels.scan():
                self.places[episode.split].append((labels, offset))
        self.good_share = sum(s.count("train", "good") for s in sets) / sum(s.count("train") for s in sets)
        self.books = Books(recipe, run, agent)
        self.progress = self.books.progress

    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        books, progress, last = self.books, self.progress, self.recipe.budget.iterations
        with books.open() as bar:
            if books.is_new:
                books.enter({"iteration": 0})
            while progress.iteration < last and not any(self.agent.ranks.gather(should_stop())):
                books.enter(self._iterate(final=progress.iteration + 1 == last))
                bar.update()
            books.save()
        check = {
            name.removeprefix("validation/"): value for name, value in progress.row.items() if "validation/" in name
        }
        figures = {"validation": check, "iteration": progress.iteration, "seconds": progress.seconds, "device_steps": 0}
        figures |= {"start": None, "end": None, "warnings": _warnings(check.get("auroc"))}
        return books.summarise(progress.iteration >= last, figures)

    def _iterate(self, final: bool) -> Metrics:
        progress, learners, started = self.progress, self.agent.learners, time.perf_counter()
        items, seed = self._load(self._next_places()), derive_seed(self.recipe.seed, progress.iteration)
        metrics = {"prm/labels": sum(len(item.targets) for item in items)} | learners["prm"].fit(
            items, self._loss, seed
        )
        if self.options.critic:
            metrics |= learners["critic"].fit(items, partial(critic_loss, self.agent.scorers["critic"], math.inf), seed)
        progress.iteration += 1
        if final or progress.iteration % self.recipe.eval.every == 0:
            metrics |= self._validate(calibrate=final and self.options.calibrate)
        progress.seconds += time.perf_counter() - started
        return {"iteration": progress.iteration, "seconds": progress.seconds} | metrics

    def _loss(self, items: Sequence[CriticItem]) -> tuple[Tensor, Metrics]:
        logits = self.agent.scorers["prm"]([item.group for item in items])
        labels = logits.new_tensor([label for item in items for label in item.targets])
        weights = balancing_weights(labels, self.good_share) if self.options.balance else 1
        return (weights * label_loss(logits, labels)).sum(), {}

    def _validate(self, calibrate: bool) -> Metrics:
        places, optimizer = self.places["validation"], self.agent.learners["prm"].optimizer
        if not places:
            return {}
        items = self._load(Random(0).sample(places, min(len(places), self.options.episodes)))
        logits = torch.cat(self.agent.score("prm", [item.group for item in items]))
        labels = torch.tensor([label for item in items for label in item.targets])
        if calibrate:  # folded into the head, so that every user of the PRM gets it
            scale, shift = fit_calibration(logits, labels)
            head = {name: value for name, value in optimizer.read_weights() if name.startswith("head.")}
            optimizer.write_weights(
                {"head.weight": head["head.weight"] * scale, "head.bias": head["head.bias"] * scale + shift}
            )
            logits = logits * scale + shift
        report = agreement(logits.sigmoid().numpy().astype(np.float64), labels.numpy() >= GOOD)
        return {f"validation/{name}": value for name, value in report.items()}

    def _next_places(self) -> list[Place]:
        return share_of_pass(self.places["train"], self.options.episodes, self.progress.iteration, self.recipe.seed)

    def _load(self, places: Sequence[Place]) -> list[CriticItem]:
        items = []
        for labels, offset in places:
            for step in restate(labels.fetch(offset), self.agent.backbone).steps:
                if values := [label.value for label in step.labels]:
                    group = Group(step.state, tuple(label.candidate for label in step.labels))
                    items.append(CriticItem(group, values, values))
        if not items:
            raise InputError(
                f"format.name: {self.recipe.format.name} can say none of the labelled actions. Use another."
            )
        return items


def _warnings(auroc: float | None) -> list[str]:
    if auroc is None or not auroc < NEAR_CHANCE:
        return []
    return [
        f"The PRM is hardly better than guessing (AUROC {auroc:.2f}), so calibrated rewards are almost all equal and "
        "teach nothing. Give it more labels or more budget.iterations."
    ]
