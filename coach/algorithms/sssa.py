"""The baselines, PPO, GRPO and GiGPO: one action per screen, executed and learnt from."""

import math
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from coach.agent import Agent
from coach.algorithms.base import Update, prm_metrics
from coach.algorithms.returns import lambda_returns, realised_returns, return_range, total_returns
from coach.cluster.sharing import SharedRewards
from coach.engine import Metrics
from coach.objectives import centre, group_relative, scale_to_unit
from coach.schema import GRPO, PPO, GiGPO, OneAction, Recipe
from coach.scores import score_step
from coach.updates import update_actor, update_critic
from rollout.model.policy import Policy
from rollout.pool import Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Step, steps_of

_NO_ACTION = Candidate("", None)  # a critic that is shown no action gives the screen's value


class SingleAction:
    def __init__(
        self, recipe: Recipe, options: OneAction, agent: Agent, reference: Policy | None, prm: SharedRewards | None
    ) -> None:
        self.recipe, self.agent, self.timed = recipe, agent, agent.stopwatch.phase
        self.prm, self.reviewer = prm if prm and prm.scores else None, prm if prm and prm.reviews else None
        self.scales = options.scale_advantages
        self.reference = reference

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return self.agent.sampler.sample([turn.state for turn in turns], 1, [turn.seed for turn in turns])

    def _improve(
        self, episodes: Sequence[Episode], advantages: Tensor, prm_weight: float, metrics: Metrics, seed: int
    ) -> Update:
        """Adds the PRM's verdicts to the advantages, [B], and updates the actor."""
        steps = steps_of(episodes)
        valid = torch.tensor([step.chosen.action is not None for step in steps])
        rewards = torch.full_like(advantages, math.nan)
        if self.prm and prm_weight:
            with self.timed("scoring"):
                rewards = torch.tensor(self.prm.score(steps))[:, 0]
            metrics |= prm_metrics(rewards[valid])
        advantages = self._add_reviews(episodes, advantages + prm_weight * centre(rewards), prm_weight)
        return self._step_actor(steps, advantages, rewards, metrics, seed)

    def _add_reviews(self, episodes: Sequence[Episode], advantages: Tensor, weight: float) -> Tensor:
        """A review counts for its own step alone. In a return, it would pay to add approved steps, or to give up."""
        if not (self.reviewer and weight):
            return advantages
        with self.timed("scoring"):
            return advantages + weight * centre(torch.tensor(self.reviewer.review(episodes)))

    def _step_actor(
        self, steps: Sequence[Step], advantages: Tensor, rewards: Tensor, metrics: Metrics, seed: int
    ) -> Update:
        valid = torch.tensor([step.chosen.device_action is not None for step in steps])
        advantages = torch.where(valid, advantages, advantages.clamp(max=0))  # a wasted step is never encouraged
        metrics["actor/advantage"] = float(advantages.abs().mean())
        scores = [
            score_step(step.candidates, [math.nan], [reward], [advantage])
            for step, reward, advantage in zip(steps, rewards.tolist(), advantages.tolist(), strict=True)
        ]
        if self.scales:
            advantages = scale_to_unit(advantages)
        metrics |= update_actor(self.agent, self.reference, steps, advantages[:, None], self.recipe, seed)
        return Update(metrics, scores)


class ProximalPolicy(SingleAction):
    def __init__(
        self, recipe: Recipe, options: PPO, agent: Agent, reference: Policy | None, prm: SharedRewards | None
    ) -> None:
        super().__init__(recipe, options, agent, reference, prm)
        self.options, self.critic = options, agent.scorers["critic"]

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        steps, seed = steps_of(episodes), derive_seed(self.recipe.seed, iteration)
        screens = [Group(step.state, (_NO_ACTION,)) for step in steps]
        with self.timed("scoring"):
            old_values = torch.cat(self.agent.score("critic", screens))
        values = old_values.clamp(*return_range(episodes, self.options.gamma))
        returns = lambda_returns(episodes, values, self.options.gamma, self.options.trace)

        learner, clip = self.agent.learners["critic"], self.recipe.critic.value_clip
        metrics = update_critic(learner, self.critic, screens, returns, old_values, clip, seed)
        if iteration <= self.recipe.critic.warmup:
            return Update(metrics)
        advantages = centre(returns - values)  # the lambda-return less V is GAE
        return self._improve(episodes, advantages, self.options.prm_weight, metrics, seed)


class GroupRelative(SingleAction):
    def __init__(
        self, recipe: Recipe, options: GRPO | GiGPO, agent: Agent, reference: Policy | None, prm: SharedRewards | None
    ) -> None:
        super().__init__(recipe, options, agent, reference, prm)
        self.options = options

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        seed = derive_seed(self.recipe.seed, iteration)
        by_episode = group_relative(total_returns(episodes), _numbered([episode.task for episode in episodes])).float()
        advantages = by_episode.repeat_interleave(torch.tensor([len(episode.steps) for episode in episodes]))
        metrics = {"actor/tied_episodes": float((by_episode.abs() < 1e-6).float().mean())}
        if isinstance(self.options, GiGPO):
            advantages = advantages + self.options.step_weight * among_equal_screens(episodes, self.options.gamma)
        return self._improve(episodes, advantages, self.options.prm_weight, metrics, seed)


def among_equal_screens(episodes: Sequence[Episode], gamma: float) -> Tensor:
    """Each step's return, standardised among the steps of its task that saw the same pixels."""
    anchors = [(episode.task, step.state.screen) for episode in episodes for step in episode.steps]
    return group_relative(realised_returns(episodes, gamma).double(), _numbered(anchors)).float()


def _numbered(keys: Sequence[Hashable]) -> Tensor:
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])
