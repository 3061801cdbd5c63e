"""A reply-only actor learns from a screen while the probes read it, and so needs no pass over the prompt of its own.

The probes can be fitted only when all screens have been read, so it learns from the last iteration's fit.
"""

from random import Random

import torch
from torch import Tensor

from coach.agent.learner import Stream
from coach.algorithms.actor import ActorLoss, prepare_actor
from coach.algorithms.base import Update
from coach.algorithms.candidates import Experience, Screens
from coach.algorithms.judging import Judging
from coach.algorithms.studying import Study
from rollout.types import Metrics


def can_ride(ssma: Judging) -> bool:
    networks = ssma.agent.policy.network, ssma.probes.reader.reference.network
    return ssma.recipe.actor_may_ride and ssma.agent.ranks.size == 1 and all(each.shares_prompts for each in networks)


class Ride:
    def __init__(self, ssma: Judging, experience: Experience, played: Screens, study: Study, seed: int) -> None:
        self.ssma, self.episodes, self.study, self.new_steps = ssma, experience.new, study, len(played.groups)
        self.screens = screens = played + experience.again(experience.to_replay(ssma.confidence, seed), seed)
        self.contested, self.frozen = set(ssma.contested(screens.groups)), ssma.frozen_roles(ssma.weighted_prm)
        rows = sorted({*range(self.new_steps), *self.contested})
        self.order, self.observed = Random(seed).sample(rows, len(rows)), dict[int, Tensor]()
        self.residuals = ssma.residuals(self.episodes, screens, torch.zeros(self.new_steps))
        self.q, self.rewards, self.advantages = torch.zeros(3, len(screens.groups), ssma.config.candidates)
        self.loss = ActorLoss(ssma.agent, ssma.recipe.actor, ssma.config.mirror)
        self.stream = Stream(ssma.agent.learners["actor"], len(self.contested), self.loss)

    def run(self) -> tuple[Metrics, Update]:
        ssma, rows, update = self.ssma, sorted(self.contested), Update({})
        ssma.visit([self.screens.groups[row] for row in self.order], self._visit)
        if rows:
            metrics = self.stream.learner.summary(self.stream.steps) | self.loss.gap_metrics()
            update = ssma.report(self.screens, rows, self.q[rows], self.rewards[rows], self.advantages[rows], metrics)
        return self.study.finish(self.observed)[0] | ssma.check_prm(self.episodes), update

    def _visit(self, places: list[int]) -> None:
        ssma, rows = self.ssma, [self.order[place] for place in places]
        if new := [row for row in rows if row < self.new_steps]:
            self.frozen.read([self.study.screens[row] for row in new])
            self.observed |= (observed := self.study.observe(new))
            if not ssma.config.resample:
                fit = ssma.probes.fit
                self.residuals[new] -= fit.expectation(*(torch.stack(list(observed.values())).float() @ fit.q).T)
        if not (rows := [row for row in rows if row in self.contested]):
            return
        groups, clips = [self.screens.groups[row] for row in rows], not ssma.config.mirror
        read = torch.stack(ssma.read(groups, self.frozen))
        rewards, advantages = ssma.judge(self.screens, rows, read, self.residuals)
        self.q[rows], self.rewards[rows], self.advantages[rows] = read[:, 0], rewards, advantages
        with ssma.agent.stopwatch.phase("update"):
            self.stream.feed(
                prepare_actor(ssma.agent, self.frozen, groups, advantages, ssma.recipe, clips, len(self.contested))
            )
