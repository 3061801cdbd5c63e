"""What the baselines share: one action per screen, executed and learnt from. Shapes: S steps of all episodes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from coach.algorithms.base import Algorithm, Update, prm_metrics, valid_replies
from coach.algorithms.config import SSSAConfig
from coach.algorithms.frozen import FrozenRoles
from coach.algorithms.objectives import centre, scale_to_unit
from coach.algorithms.scores import score_step
from rollout.types import Episode, Metrics, Step, steps_of, transitions_of

Config = TypeVar("Config", bound=SSSAConfig)


class SSSA(Algorithm[Config]):
    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        reused = self.recent(iteration)
        metrics, update = self.teach_prm(episodes), self.learn([*episodes, *reused], iteration)
        return Update(metrics | update.metrics, update.scores[: len(steps_of(episodes))])

    @abstractmethod
    def learn(self, episodes: Sequence[Episode], iteration: int) -> Update: ...

    def improve(
        self, episodes: Sequence[Episode], advantages: Tensor, prm_weight: float, metrics: Metrics, seed: int
    ) -> Update:
        """Adds the PRM's verdicts to the advantages, [S], and updates the actor."""
        steps, rewards = steps_of(episodes), torch.full_like(advantages, math.nan)
        frozen = self.frozen_roles(self.prm)
        if self.prm and prm_weight:
            self.visit(steps, lambda rows: frozen.read([steps[row] for row in rows]))
            rewards = torch.tensor(self.prm.score(steps))[:, 0]
            metrics |= prm_metrics(rewards[valid_replies(steps)[:, 0]])
        advantages = self.add_reviews(episodes, advantages + prm_weight * centre(rewards), prm_weight)
        return self.step_actor(steps, advantages, rewards, metrics, seed, frozen)

    def add_reviews(self, episodes: Sequence[Episode], advantages: Tensor, weight: float) -> Tensor:
        """A review counts for its own step alone. In a return, it would pay to add approved steps, or to give up."""
        if not (self.reviewer and weight):
            return advantages
        return advantages + weight * centre(torch.tensor(self.reviewer.review(transitions_of(episodes))))

    def step_actor(
        self,
        steps: Sequence[Step],
        advantages: Tensor,
        rewards: Tensor,
        metrics: Metrics,
        seed: int,
        frozen: FrozenRoles | None = None,
    ) -> Update:
        valid = torch.tensor([step.chosen.device_action is not None for step in steps])
        advantages = torch.where(valid, advantages, advantages.clamp(max=0))  # a wasted step is never encouraged
        metrics["actor/advantage"] = float(advantages.abs().mean())
        scores = [
            score_step(step.candidates, [math.nan], [reward], [advantage])
            for step, reward, advantage in zip(steps, rewards.tolist(), advantages.tolist(), strict=True)
        ]
        if self.config.scale_advantages:
            advantages = scale_to_unit(advantages)
        return Update(metrics | self.update_actor(steps, advantages[:, None], seed, 0, frozen), scores)
