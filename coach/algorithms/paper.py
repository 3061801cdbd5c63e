"""SSMA as its paper has it: the critic is a network that learns whole returns. Shapes: B screens, N candidates."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from coach.algorithms.base import Update, prm_metrics
from coach.algorithms.candidates import Screens
from coach.algorithms.comparing import Comparing
from coach.algorithms.frozen import FrozenRoles
from coach.algorithms.objectives import scale_to_unit
from critic.diagnostics import calibration_metrics
from critic.targets import paper_targets, realised_returns
from rollout.types import Episode, Group, Metrics, steps_of


class PaperSSMA(Comparing):
    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        seed, experience = self.seed(iteration), self.experience(episodes, iteration)
        replayed, new_steps = experience.to_replay(1, seed), len(steps_of(episodes))
        metrics = self.teach_prm(episodes)
        metrics |= self.fit([*episodes, *replayed], new_steps, seed) if self.config.critic else {}
        if self.warms_up(iteration):
            return Update(metrics)
        metrics |= self.check_prm([*episodes, *replayed])
        first = self.improve(experience.played(seed) + experience.again(replayed, seed), seed)
        for later, own in experience.later_rounds(1, seed):  # only the first round is logged
            self.improve(experience.again(later, own), own)
        return Update(metrics | first.metrics, first.scores[:new_steps], experience.drawn)

    def fit(self, episodes: Sequence[Episode], new_steps: int, seed: int) -> Metrics:
        """The returns have the PRM's verdicts in them."""
        groups, gamma = [Group(step.state, (step.chosen,)) for step in steps_of(episodes)], self.config.gamma
        q, returns, metrics = torch.cat(self.critic.score(groups)), realised_returns(episodes, gamma), {}
        if self.prm:
            rewards = torch.tensor(self.prm.score(groups))[:, 0]
            returns = paper_targets(episodes, rewards, gamma, self.config.process_weight)
            metrics = prm_metrics(rewards)
        return (
            metrics
            | self.critic.fit(groups, returns, q, seed)
            | calibration_metrics(q[:new_steps], returns[:new_steps])
        )

    def improve(self, screens: Screens, seed: int) -> Update:
        if not (rows := self.contested(screens.groups)):
            return Update({})
        groups, frozen = [screens.groups[row] for row in rows], self.frozen_roles(self.weighted_prm)
        q = self.read(groups, frozen)
        rewards, scores = self.score(screens, rows, q)
        advantages = self.compare(scores, rewards)
        scaled = scale_to_unit(advantages) if self.config.scale_advantages else advantages
        metrics = self.update_actor(groups, scaled, seed, self.config.mirror, frozen)
        return self.report(screens, rows, q, rewards, advantages, metrics)

    def read(self, groups: Sequence[Group], frozen: FrozenRoles) -> Tensor:
        """Today's Q, or NaN if there is no critic. [B, N]."""
        q = torch.full((len(groups), self.config.candidates), math.nan)

        def work(rows: list[int]) -> dict[int, Tensor]:
            frozen.read(own := [groups[row] for row in rows])
            values = self.critic.model.score(own) if self.config.critic else []
            return {row: each.clone() for row, each in zip(rows, values, strict=False)}

        for row, own in self.visit(groups, work).items():
            q[row] = own
        return q
