"""SFT and GRPO on demonstrated steps, with no device. Shapes: B steps, G samples per step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from coach.algorithms.actor import ActorItem, actor_loss, prepare_actor
from coach.algorithms.base import Algorithm, Update
from coach.algorithms.config import OfflineGRPOConfig
from coach.algorithms.objectives import group_relative
from coach.datasets.examples import Example
from rollout.data.matching import FULL_REWARD, step_reward
from rollout.seeds import derive_seed
from rollout.types import Group, Metrics


@dataclass(frozen=True)
class StepItem(ActorItem):
    """A demonstrated step, with the policy's samples for it."""

    example: Example
    all_wrong: bool  # whether no sample earned the full reward


class OfflineGRPO(Algorithm[OfflineGRPOConfig]):
    def update(self, examples: Sequence[Example], iteration: int) -> Update:
        items, metrics = self.sample_steps(examples, self.seed(iteration))
        return Update(metrics | self.agent.learners["actor"].fit(items, self.grpo_loss, self.seed(iteration)))

    def sample_steps(self, examples: Sequence[Example], seed: int) -> tuple[list[StepItem], Metrics]:
        """A sample is rewarded for matching the demonstration."""
        states, seeds = [step.state for step in examples], [derive_seed(seed, row) for row in range(len(examples))]
        drawn = self.agent.draw([Group(step.state, (step.chosen,)) for step in examples], self.config.group, seeds)
        groups = list(map(Group, states, self.agent.ground(list(map(Group, states, drawn)))))
        rewards = torch.tensor(list(map(_rewards, examples, groups)))  # [B, G]
        items = prepare_actor(self.agent, self.frozen_roles(), groups, self.advantages(rewards), self.recipe)
        all_wrong = needs_guidance(rewards, FULL_REWARD)
        rows = zip(items, examples, all_wrong.tolist(), strict=True)
        return [StepItem(item.state, item.replies, example, wrong) for item, example, wrong in rows], {
            "train/reward": float(rewards.mean()),
            "train/step_accuracy": float((rewards == FULL_REWARD).float().mean()),
            "train/all_wrong": float(all_wrong.float().mean()),
        }

    def advantages(self, rewards: Tensor) -> Tensor:
        """[B, G] -> [B, G]."""
        steps = torch.arange(len(rewards)).repeat_interleave(rewards.shape[1])
        return group_relative(rewards.flatten(), steps).view_as(rewards)

    def grpo_loss(self, items: Sequence[StepItem]) -> tuple[Tensor, Metrics]:
        return actor_loss(self.agent.policy, self.recipe.actor, items)


class OfflineSFT(OfflineGRPO):
    def update(self, examples: Sequence[Example], iteration: int) -> Update:
        learner, seed = self.agent.learners["actor"], self.seed(iteration)
        if not self.recipe.actor.kl:
            return Update(learner.fit(examples, self.sft_loss, seed))
        items, metrics = self.sample_steps(examples, seed)
        return Update(metrics | learner.fit(items, self._penalised_loss, seed))

    def advantages(self, rewards: Tensor) -> Tensor:
        return torch.zeros_like(rewards)  # its samples only measure the KL

    def _penalised_loss(self, items: Sequence[StepItem]) -> tuple[Tensor, Metrics]:
        penalty, metrics = self.grpo_loss(items)
        return self.sft_loss([item.example for item in items])[0] + penalty, metrics


def needs_guidance(rewards: Tensor, full: float) -> Tensor:
    """Error-aware routing: whether no sample of a step earned the full reward. [B, G] -> [B]."""
    if rewards.ndim != 2:
        raise ValueError(f"rewards must be [B, G], got {tuple(rewards.shape)}")
    return rewards.amax(dim=1) < full


def _rewards(step: Example, group: Group) -> list[float]:
    return [
        float(step_reward(c.device_action, step.action, step.state.screen.size, step.box)) for c in group.candidates
    ]
