"""SSMA: N candidates per screen, one executed, all of them learnt from."""

import math
from collections.abc import Sequence
from random import Random
from statistics import fmean

import torch
from torch import Tensor

from coach.agent import Agent
from coach.algorithms.base import Update, prm_metrics
from coach.algorithms.drawing import Drawing
from coach.algorithms.hindsight import objections_to
from coach.algorithms.neighbourhood import Neighbourhood, Neighbours
from coach.algorithms.qfit import QFit
from coach.algorithms.returns import has_step_rewards, return_range
from coach.cluster.sharing import SharedRewards
from coach.engine import Metrics
from coach.objectives import add_residuals, candidate_scores, centre, leave_one_out, rank_invalid_last, scale_to_unit
from coach.replay import Replay
from coach.schema import SSMA, Recipe
from coach.scores import score_step
from coach.trust import Trust
from coach.updates import update_actor
from critic.diagnostics import spread_within
from rollout.model.policy import Policy
from rollout.pool import Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, steps_of


class SingleStateMultipleActions:
    def __init__(
        self,
        recipe: Recipe,
        options: SSMA,
        agent: Agent,
        reference: Policy | None,
        prm: SharedRewards | None,
        replay: Replay,
    ) -> None:
        self.recipe, self.options, self.agent, self.replay = recipe, options, agent, replay
        self.reviewer = prm if prm and prm.reviews and options.prm_weight else None
        prm = prm if prm and prm.scores else None
        self.prm = prm if options.prm_weight else None
        self.critic = agent.scorers.get("critic")
        self.fit_critic = QFit(options, recipe.critic.value_clip, agent, prm) if self.critic else None
        self.trust = Trust(self.prm) if self.prm and self.critic and options.prm_trust else None
        self.neighbourhood = Neighbourhood(agent) if options.neighbours else None
        self.reference, self.timed = reference, agent.stopwatch.phase

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        n = 1 if self.options.resample or self.options.settled else self.options.candidates
        return self.agent.sampler.sample([turn.state for turn in turns], n, [turn.seed for turn in turns])

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        options, seed = self.options, derive_seed(self.recipe.seed, iteration)
        draw = Drawing(self.agent, options.candidates, options.settled)  # at no cost in device steps
        replayed = self.replay.sample(options.replay, iteration, seed)
        new = draw.afresh(steps_of(episodes), seed) if options.resample else draw.top_up(steps_of(episodes), seed)
        known = [*episodes, *self.replay.recent(iteration)]
        neighbours = Neighbours(self.neighbourhood, known, options.gamma)
        groups = neighbours.beside([*new, *draw.afresh(steps_of(replayed), seed + 1)], [*episodes, *replayed])
        span = return_range(known, options.gamma)

        metrics, surprises = dict(neighbours.metrics), torch.zeros(len(groups))
        if self.fit_critic:
            fitted, executed = self.fit_critic(episodes, replayed, groups, span, seed)
            metrics |= fitted
            surprises[: len(new)] = options.residual_weight * centre(executed)
            if iteration <= self.recipe.critic.warmup:
                return Update(metrics, fresh_candidates=draw.count)
        if self.trust:
            with self.timed("scoring"):
                metrics |= self.trust.review([*episodes, *replayed])

        first = self._improve(groups, [*episodes, *replayed], span[0], seed, surprises)
        for number in range(1, options.rounds):
            seed = derive_seed(seed, "round", number)
            again = Random(seed).sample(known, len(episodes))
            self._improve(neighbours.beside(draw.afresh(steps_of(again), seed), again), again, span[0], seed)
        return Update(metrics | first.metrics, first.scores[: len(new)], draw.count)

    def _improve(
        self,
        groups: Sequence[Group],
        episodes: Sequence[Episode],
        floor: float,
        seed: int,
        surprises: Tensor | None = None,
    ) -> Update:
        """Scores the candidates for the episodes' steps, compares them with each other, and updates the actor."""
        options = self.options
        skips = options.contested_only and options.candidates > 1
        rows = [row for row, group in enumerate(groups) if not skips or _is_contested(group)]
        if not rows:
            return Update({})
        chosen = [groups[row] for row in rows]
        q, rewards = self._judge(chosen)  # [B, N] each
        valid = torch.tensor([[candidate.action is not None for candidate in group.candidates] for group in chosen])
        weight = options.prm_weight * (self.trust.value if self.trust else 1)
        scores = candidate_scores(q.nan_to_num(), rewards, valid, weight, options.invalid_score, floor)
        if self.reviewer:
            with self.timed("scoring"):
                scores += options.prm_weight * objections_to(self.reviewer, episodes, groups)[rows]
        if options.baseline == "screen":
            advantages = leave_one_out(scores)
        else:  # beside other screens, one that the PRM failed on would look like a bad one
            failed = rewards.isnan().any(dim=1, keepdim=True) & bool(self.prm)
            advantages = centre(scores.masked_fill(failed, math.nan))
        if surprises is not None:
            advantages = add_residuals(advantages, surprises[rows] * valid[:, 0])
            if has_step_rewards(episodes):  # then a residual can be of any size, and an invalid reply gets none
                advantages = rank_invalid_last(advantages, valid)

        metrics = {"actor/advantage": float(advantages.abs().mean()), "actor/screens": len(rows)}
        metrics |= prm_metrics(rewards[valid]) if self.prm else {}
        metrics |= _spreads(chosen, q) if self.critic else {}
        numbers = dict(zip(rows, torch.stack([q, rewards, advantages], dim=1).tolist(), strict=True))
        unscored = [[math.nan] * options.candidates] * 3
        shown = [score_step(group.candidates, *numbers.get(row, unscored)) for row, group in enumerate(groups)]

        if options.scale_advantages:
            advantages = scale_to_unit(advantages)
        return Update(metrics | update_actor(self.agent, self.reference, chosen, advantages, self.recipe, seed), shown)

    def _judge(self, groups: Sequence[Group]) -> tuple[Tensor, Tensor]:
        """Q and the PRM's reward, [B, N] each, with NaN where there is none."""
        none = torch.full((len(groups), self.options.candidates), math.nan)
        with self.timed("scoring"):
            q = torch.stack(self.agent.score("critic", groups)) if self.critic else none
            return q, torch.tensor(self.prm.score(groups)) if self.prm else none


def _is_contested(group: Group) -> bool:
    return len({candidate.tokens for candidate in group.candidates}) > 1


def _spreads(groups: Sequence[Group], q: Tensor) -> Metrics:
    """Equal actions have equal value, so a spread among them means that the critic is judging the thought."""
    among_thoughts = []
    for group, values in zip(groups, q.tolist(), strict=True):
        replies = {c.text: (value, c.action) for c, value in zip(group.candidates, values, strict=True) if c.action}
        among_thoughts += spread_within([v for v, _ in replies.values()], [action for _, action in replies.values()])
    return {
        "critic/q_spread": float(q.std(dim=1, correction=0).mean()),
        "critic/thought_spread": fmean(among_thoughts) if among_thoughts else math.nan,
    }
