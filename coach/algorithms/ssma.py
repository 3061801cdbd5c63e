"""SSMA: N candidates per screen, one executed, all of them learnt from."""

import logging
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from coach.agent import Agent
from coach.engine import Metrics
from coach.objectives import candidate_scores, leave_one_out, scale_to_unit
from coach.replay import Replay
from coach.schema import SSMA, Recipe
from coach.updates import CriticItem, critic_loss, update_actor
from critic.losses import explained_variance
from critic.targets import bootstrapped_returns, outcome_returns, paper_returns
from prm import ProcessRewardModel
from prm.scoring import score_candidates
from rollout.pool import Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Step

log = logging.getLogger(__name__)


class SingleStateMultipleActions:
    def __init__(
        self, recipe: Recipe, options: SSMA, agent: Agent, prm: ProcessRewardModel | None, replay: Replay
    ) -> None:
        self.recipe, self.options, self.prm, self.replay = recipe, options, prm, replay
        self.policy, self.critic, self.learners = agent.policy, agent.scorers["critic"], agent.learners
        self.agent, self.timed = agent, agent.stopwatch.phase
        self.reference = agent.policy.frozen_copy()
        if recipe.critic.warmup:
            log.info(
                "The critic warms up alone: candidates are scored, and the actor learns, from iteration %d.",
                recipe.critic.warmup + 1,
            )

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        n = 1 if self.options.resample else self.options.candidates
        return self.agent.sampler.sample([turn.state for turn in turns], n, [turn.seed for turn in turns])

    def update(self, episodes: Sequence[Episode], iteration: int) -> Metrics:
        if not episodes:
            return {}
        options, seed = self.options, derive_seed(self.recipe.seed, iteration)
        replayed = self.replay.sample(options.replay, iteration, seed)
        groups = [*self._groups(episodes, options.resample, seed), *self._groups(replayed, True, seed + 1)]

        metrics = self._fit_critic([*episodes, *replayed], groups, seed)
        if iteration <= self.recipe.critic.warmup:
            return metrics

        q = self._q(groups)  # [B, N], at no cost in device steps
        valid = torch.tensor([[candidate.action is not None for candidate in group.candidates] for group in groups])
        rewards = torch.zeros_like(q)
        if self.prm and options.prm_weight:
            rewards = self._process_rewards(self.prm, groups)
            metrics |= _prm_metrics(rewards[valid])
        advantages = leave_one_out(candidate_scores(q, rewards, valid, options.prm_weight, options.invalid_score))
        metrics["critic/q_spread"] = float(q.std(dim=1, correction=0).mean())
        metrics["actor/advantage"] = float(advantages.abs().mean())
        if options.scale_advantages:
            advantages = scale_to_unit(advantages)
        actor = self.learners["actor"]
        return metrics | update_actor(actor, self.policy, self.reference, groups, advantages, self.recipe, seed)

    def _q(self, groups: Sequence[Group]) -> Tensor:
        with self.timed("scoring"):
            return torch.stack(self.critic.score(groups))

    def _process_rewards(self, prm: ProcessRewardModel, groups: Sequence[Group]) -> Tensor:
        with self.timed("scoring"):
            return torch.tensor(score_candidates(prm, groups))

    def _groups(self, episodes: Sequence[Episode], fresh: bool, seed: int) -> Sequence[Group]:
        steps = [step for episode in episodes for step in episode.steps]
        if not fresh:
            return steps
        states, seeds = [step.state for step in steps], [derive_seed(seed, index) for index in range(len(steps))]
        with self.timed("sampling"):
            return list(map(Group, states, self.policy.sample(states, self.options.candidates, seeds)))

    def _fit_critic(self, episodes: Sequence[Episode], groups: Sequence[Group], seed: int) -> Metrics:
        """The critic learns from executed actions only. The other candidates give each screen's value."""
        steps: list[Step] = [step for episode in episodes for step in episode.steps]
        executed = [Group(step.state, (step.chosen,)) for step in steps]
        both = [Group(step.state, (step.chosen, *group.candidates)) for step, group in zip(steps, groups, strict=True)]
        q = self._q(both)
        old_q, values = q[:, 0], q[:, 1:].mean(dim=1).clamp(0, 1)
        targets, metrics = self._targets(episodes, executed, values)

        known = targets.isfinite()  # an unscored step is left out, not counted as a bad one
        items = [
            CriticItem(executed[i], [float(targets[i])], [float(old_q[i])]) for i in known.nonzero()[:, 0].tolist()
        ]
        if items:
            metrics["critic/explained_variance"] = explained_variance(old_q[known], targets[known])
            metrics["critic/q_mean"] = float(old_q.mean())
        loss = partial(critic_loss, self.critic, self.recipe.critic.value_clip)
        return metrics | self.learners["critic"].fit(items, loss, seed)

    def _targets(
        self, episodes: Sequence[Episode], executed: Sequence[Group], values: Tensor
    ) -> tuple[Tensor, Metrics]:
        options, lengths = self.options, [len(episode.steps) for episode in episodes]
        outcomes = [float(episode.success) for episode in episodes]
        if options.returns == "outcome":
            bootstrap = partial(bootstrapped_returns, gamma=options.gamma, trace=options.trace)
            return torch.cat(list(map(bootstrap, values.split(lengths), outcomes))), {}
        if self.prm is None:
            return torch.cat(list(map(partial(outcome_returns, gamma=options.gamma), outcomes, lengths))), {}
        rewards = self._process_rewards(self.prm, executed)[:, 0]
        paper = partial(paper_returns, gamma=options.gamma, weight=options.process_weight)
        return torch.cat(list(map(paper, rewards.round().split(lengths), outcomes))), _prm_metrics(rewards)


def _prm_metrics(rewards: Tensor) -> Metrics:
    return {"prm/mean": float(rewards.nanmean()), "prm/unscored": int(rewards.isnan().sum())}
