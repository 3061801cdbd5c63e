"""Learning from the device's verdicts on the policy's own candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from random import Random

import torch
from torch import Tensor

from coach.algorithms.base import Algorithm, Update
from coach.algorithms.config import FilteredSFTConfig
from prm.learned import prm_loss
from rollout.devices.base import Labeller, approves
from rollout.pool import Turn
from rollout.types import Candidate, Episode, Group, LabelledGroup, Metrics, State


@dataclass
class _Labelling(Algorithm[FilteredSFTConfig]):
    labelled: dict[State, LabelledGroup] = field(default_factory=dict)  # of the iteration under way

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        states = [turn.state for turn in turns]
        drawn = self.agent.policy.sample(states, self.config.candidates, [turn.seed for turn in turns])
        groups = self.agent.grounding.every(list(map(Group, states, drawn)))
        for turn, sampled in zip(turns, groups, strict=True):
            lesson = turn.ask(lambda device: device.lesson(False))
            # A random action shows mistakes that the policy does not yet make.
            drills = [Random(turn.seed).choice(lesson.drills)] if lesson.drills else []
            extra = [self.agent.backbone.write_reply(replace(d, plan=lesson.moves[0].plan), turn.state) for d in drills]
            if labels := turn.ask(partial(_label, [*sampled, *extra])):
                self.labelled[turn.state] = LabelledGroup(turn.state, tuple(labels), tuple(labels.values()))
        return groups

    def _split(self, episodes: Sequence[Episode]) -> tuple[list[LabelledGroup], list[LabelledGroup]]:
        """The labels to train on, and those held out."""
        self.labelled = self.agent.ranks.merge(self.labelled)
        held_out = int(len(episodes) * self.config.held_out)
        training, room = [], self.config.labels
        for item in self._take(episodes[held_out:]):
            if len(item.labels) <= room:
                training.append(item)
                room -= len(item.labels)
        testing = self._take(episodes[:held_out])
        self.labelled.clear()
        return training, testing

    def _take(self, episodes: Sequence[Episode]) -> list[LabelledGroup]:
        """Each screen is handed out once, so none is on both sides of the split."""
        return [item for episode in episodes for step in episode.steps if (item := self.labelled.pop(step.state, None))]


class FilteredSFT(_Labelling):
    """Spends on the policy the labels that would have trained a PRM."""

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        training, _ = self._split(episodes)
        approved = [
            Group(item.state, tuple(compress(item.candidates, item.labels))) for item in training if any(item.labels)
        ]
        metrics = self.agent.learners["actor"].fit(approved, self._loss, self.seed(iteration))
        return Update(metrics | {"prm/labels": _count(training)})

    def _loss(self, groups: Sequence[Group]) -> tuple[Tensor, Metrics]:
        prompts = self.agent.backbone.prompts([group.state for group in groups])
        log_probs = self.agent.policy(prompts, [[c.tokens for c in group.candidates] for group in groups]).log_probs
        shares = log_probs.new_tensor([1 / len(group.candidates) for group in groups for _ in group.candidates])
        return -(log_probs.sum(dim=1) * shares).sum(), {}


class OnlinePRM(_Labelling):
    """Trains a PRM, and pretrains the critic."""

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        training, testing = self._split(episodes)
        seed = self.seed(iteration)
        metrics = self.agent.learners["prm"].fit(training, partial(prm_loss, self.agent.scorers["prm"]), seed)
        metrics |= {"prm/labels": _count(training)} | self.critic.pretrain(training, seed)
        return Update(metrics | (self._accuracy(testing) if testing else {}))

    def _accuracy(self, items: Sequence[LabelledGroup]) -> Metrics:
        approved = torch.cat(self.agent.score("prm", items)) > 0
        labels = torch.tensor([label for item in items for label in item.labels])
        return {
            "prm/held_out_accuracy": float((approved == labels.bool()).float().mean()),
            "prm/held_out_labels": len(labels),
            "prm/held_out_positive": float(labels.mean()),
        }


def _count(items: Sequence[LabelledGroup]) -> int:
    return sum(len(item.labels) for item in items)


def _label(candidates: Sequence[Candidate], device: Labeller) -> dict[Candidate, float]:
    valid = [candidate for candidate in dict.fromkeys(candidates) if candidate.action]
    return {c: float(c.device_action is not None and approves(device, c.device_action)) for c in valid}
