"""Learning from the device's verdicts on the policy's own candidates."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from random import Random

import torch
from torch import Tensor

from coach.agent import Agent
from coach.algorithms.base import Update
from coach.engine import Metrics
from coach.schema import Labelling, Recipe
from coach.updates import CriticItem, critic_loss
from prm.learned import label_loss
from rollout.devices.base import Labeller, approves
from rollout.pool import Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, State


class _Labelled:
    def __init__(self, recipe: Recipe, options: Labelling, agent: Agent) -> None:
        self.seed, self.options, self.agent = recipe.seed, options, agent
        self.labelled: dict[State, CriticItem] = {}

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        states = [turn.state for turn in turns]
        drawn = self.agent.policy.sample(states, self.options.candidates, [turn.seed for turn in turns])
        groups = self.agent.grounding.every(list(map(Group, states, drawn)))
        for turn, sampled in zip(turns, groups, strict=True):
            lesson = turn.ask(lambda device: device.lesson(False))
            # A random action shows mistakes that the policy does not yet make.
            drills = [Random(turn.seed).choice(lesson.drills)] if lesson.drills else []
            extra = [self.agent.backbone.write_reply(replace(d, plan=lesson.moves[0].plan), turn.state) for d in drills]
            labels = turn.ask(partial(_label, [*sampled, *extra]))
            if labels:
                targets = list(labels.values())
                self.labelled[turn.state] = CriticItem(Group(turn.state, tuple(labels)), targets, targets)
        return groups

    def _split(self, episodes: Sequence[Episode]) -> tuple[list[CriticItem], list[CriticItem]]:
        """The labels to train on, and those held out."""
        self.labelled = self.agent.ranks.merge(self.labelled)
        held_out = int(len(episodes) * self.options.held_out)
        training, room = [], self.options.labels
        for item in self._take(episodes[held_out:]):
            if len(item.targets) <= room:
                training.append(item)
                room -= len(item.targets)
        testing = self._take(episodes[:held_out])
        self.labelled.clear()
        return training, testing

    def _take(self, episodes: Sequence[Episode]) -> list[CriticItem]:
        """Each screen is handed out once, so none is on both sides of the split."""
        return [item for episode in episodes for step in episode.steps if (item := self.labelled.pop(step.state, None))]


class LabelImitation(_Labelled):
    """Spends on the policy the labels that would have trained a PRM."""

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        training, _ = self._split(episodes)
        approved = [
            Group(item.group.state, tuple(compress(item.group.candidates, item.targets)))
            for item in training
            if any(item.targets)
        ]
        metrics = self.agent.learners["actor"].fit(approved, self._loss, derive_seed(self.seed, iteration))
        return Update(metrics | {"prm/labels": _count(training)})

    def _loss(self, groups: Sequence[Group]) -> tuple[Tensor, Metrics]:
        prompts = self.agent.backbone.prompts([group.state for group in groups])
        log_probs = self.agent.policy(prompts, [[c.tokens for c in group.candidates] for group in groups]).log_probs
        shares = log_probs.new_tensor([1 / len(group.candidates) for group in groups for _ in group.candidates])
        return -(log_probs.sum(dim=1) * shares).sum(), {}


class LabelTraining(_Labelled):
    """Trains a PRM, and pretrains the critic."""

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        training, testing = self._split(episodes)
        learners, seed = self.agent.learners, derive_seed(self.seed, iteration)
        metrics = {"prm/labels": _count(training)} | learners["prm"].fit(training, self._prm_loss, seed)
        metrics |= learners["critic"].fit(training, partial(critic_loss, self.agent.scorers["critic"], math.inf), seed)
        return Update(metrics | (self._accuracy(testing) if testing else {}))

    def _prm_loss(self, items: Sequence[CriticItem]) -> tuple[Tensor, Metrics]:
        logits = self.agent.scorers["prm"]([item.group for item in items])
        return label_loss(logits, logits.new_tensor([label for item in items for label in item.targets])).sum(), {}

    def _accuracy(self, items: Sequence[CriticItem]) -> Metrics:
        approved = torch.cat(self.agent.score("prm", [item.group for item in items])) > 0
        labels = torch.tensor([label for item in items for label in item.targets])
        return {
            "prm/held_out_accuracy": float((approved == labels.bool()).float().mean()),
            "prm/held_out_labels": len(labels),
            "prm/held_out_positive": float(labels.mean()),
        }


def _count(items: Sequence[CriticItem]) -> int:
    return sum(len(item.targets) for item in items)


def _label(candidates: Sequence[Candidate], device: Labeller) -> dict[Candidate, float]:
    valid = [candidate for candidate in dict.fromkeys(candidates) if candidate.action]
    return {c: float(c.device_action is not None and approves(device, c.device_action)) for c in valid}
