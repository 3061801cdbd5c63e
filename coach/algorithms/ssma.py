"""SSMA: N candidates per screen, one executed, all of them learnt from. Shapes: B screens, N candidates.

These did not clearly help, on at most four tuning seeds each: always executing an untried or the best candidate, the
instruction's words as features, pessimistic Q ensembles, a classification loss for values, restarts from snapshots,
per-token credit, an exact KL and an adaptive N.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from coach.algorithms.base import Update
from coach.algorithms.candidates import Screens
from coach.algorithms.judging import Judging
from coach.algorithms.objectives import scale_to_unit
from coach.algorithms.retrying import count_failures, least_failed_first
from coach.algorithms.riding import Ride, can_ride
from coach.algorithms.studying import Study
from rollout.pool import Turn
from rollout.types import Candidate, Episode


class SSMA(Judging):
    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        failures, drawn = self.memory.get("failures", {}), zip(turns, super().act(turns), strict=True)
        return [least_failed_first(turn.state, candidates, failures) for turn, candidates in drawn]

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        seed, experience = self.seed(iteration), self.experience(episodes, iteration)
        self.memory["failures"] = count_failures([*experience.recent, *episodes])
        played = experience.played(seed)  # 1. collect N candidates for each screen
        study = Study(self.agent, episodes, played.groups, self.config.gamma if self.config.critic else None)
        if can_ride(self):  # the same steps, a few screens at a time
            metrics, first = Ride(self, experience, played, study, seed).run()
        else:
            metrics, expected = self.fit_probes(study)  # 2. fit the critic and the PRM, and see how far to trust them
            metrics |= self.check_prm(episodes)
            screens = played + experience.again(experience.to_replay(self.confidence, seed), seed)
            first = self.improve(screens, self.residuals(episodes, screens, expected), seed)
        for later, own_seed in experience.later_rounds(self.confidence, seed):  # only the first round is logged
            screens = experience.again(later, own_seed)
            self.improve(screens, torch.zeros(len(screens.groups)), own_seed)
        return Update(metrics | first.metrics, first.scores[: len(played.groups)], experience.drawn)

    def improve(self, screens: Screens, residuals: Tensor, seed: int) -> Update:
        if not (rows := self.contested(screens.groups)):
            return Update({})
        groups, frozen = [screens.groups[row] for row in rows], self.frozen_roles(self.weighted_prm)
        found = self.visit(groups, lambda own: dict(zip(own, self.read([groups[i] for i in own], frozen), strict=True)))
        read = torch.stack([found[place] for place in range(len(groups))])  # 3. score every candidate
        rewards, advantages = self.judge(screens, rows, read, residuals)  # 4. compare each with its rivals
        scaled = scale_to_unit(advantages) if self.config.scale_advantages else advantages
        metrics = self.update_actor(groups, scaled, seed, self.config.mirror, frozen)  # 5. update the actor
        return self.report(screens, rows, read[:, 0], rewards, advantages, metrics)
