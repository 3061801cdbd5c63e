"""SSMA: N candidates per screen, one executed, all of them learnt from. Shapes: B screens, N candidates."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from coach.algorithms.base import Algorithm, Update, prm_metrics, valid_replies
from coach.algorithms.candidates import Experience, Screens
from coach.algorithms.config import SSMAConfig
from coach.algorithms.objectives import (
    add_residuals,
    candidate_scores,
    centre,
    leave_one_out,
    objections,
    rank_invalid_last,
    scale_to_unit,
)
from coach.algorithms.scores import score_step
from critic.diagnostics import calibration_metrics, spread_metrics
from critic.neighbours import Neighbourhood
from critic.targets import has_step_rewards, paper_targets, realised_returns
from critic.update import executed
from prm.scoring import RewardSource
from prm.trust import Trust
from rollout.pool import Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Metrics, steps_of, transitions_of


class SSMA(Algorithm[SSMAConfig]):
    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return self.sample(turns, 1 if self.config.resample else self.config.candidates)

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        seed, recent = self.seed(iteration), self.replay.recent(iteration) if self.replay else []
        experience = Experience(episodes, recent, self.config, self.agent, self.neighbourhood)
        new_steps = len(steps_of(episodes))

        screens = experience.first_round(seed)  # 1. collect N candidates for each screen that was played
        metrics, residuals = self.fit(screens, new_steps, seed)  # 2. fit the critic
        if self.warms_up(iteration):
            return Update(experience.metrics | metrics, fresh_candidates=experience.drawn)
        metrics |= self.trust.review(screens.episodes) if self.trust else {}
        first = self.improve(screens, residuals, seed)
        for number in range(1, self.config.rounds):  # only the first round is logged
            seed = derive_seed(seed, "round", number)
            self.improve(experience.later_round(seed), None, seed)
        return Update(experience.metrics | metrics | first.metrics, first.scores[:new_steps], experience.drawn)

    def improve(self, screens: Screens, residuals: Tensor | None, seed: int) -> Update:
        if not (rows := self.contested(screens.groups)):
            return Update({})
        groups = [screens.groups[row] for row in rows]
        q, rewards, scores = self.score(screens, rows)  # 3. score every candidate
        advantages = self.compare(screens, rows, scores, rewards, residuals)  # 4. compare each with its rivals
        scaled = scale_to_unit(advantages) if self.config.scale_advantages else advantages
        metrics = self.update_actor(groups, scaled, seed, self.config.mirror)  # 5. update the actor
        return self._report(screens, rows, q, rewards, advantages, metrics)

    def fit(self, screens: Screens, new_steps: int, seed: int) -> tuple[Metrics, Tensor]:
        """Also gives the residuals: for each new step, its return less its Q from before the fit."""
        config, residuals = self.config, torch.zeros(len(screens.groups))
        if not config.critic:
            return {}, residuals
        if config.returns == "paper":
            metrics, q, returns = self.fit_as_in_the_paper(screens, seed)
        else:
            lam = config.trace
            metrics, q = self.critic.fit_q(screens.episodes, screens.groups, screens.span, config.gamma, lam, seed)
            returns = realised_returns(screens.episodes, config.gamma)  # what Q is checked against, not its target
        residuals[:new_steps] = config.residual_weight * centre((returns - q)[:new_steps])
        return metrics | calibration_metrics(q[:new_steps], returns[:new_steps]), residuals

    def fit_as_in_the_paper(self, screens: Screens, seed: int) -> tuple[Metrics, Tensor, Tensor]:
        """Q learns whole returns, with the PRM's verdicts in them. Also gives Q from before the fit, and those."""
        groups, gamma = executed(screens.episodes, screens.groups), self.config.gamma
        q, returns, metrics = torch.cat(self.critic.score(groups)), realised_returns(screens.episodes, gamma), {}
        if self.prm:
            rewards = torch.tensor(self.prm.score(groups))[:, 0]
            returns = paper_targets(screens.episodes, rewards, gamma, self.config.process_weight)
            metrics = prm_metrics(rewards)
        return metrics | self.critic.fit(groups, returns, q, seed), q, returns

    def contested(self, groups: Sequence[Group]) -> list[int]:
        """The screens to learn from. One whose candidates are all the same reply has nothing to compare."""
        skips = self.config.contested_only and self.config.candidates > 1
        return [row for row, group in enumerate(groups) if not skips or len({c.tokens for c in group.candidates}) > 1]

    def score(self, screens: Screens, rows: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Q and the PRM's reward, with NaN where there is none, and the score that they add up to. All [B, N]."""
        config, groups = self.config, [screens.groups[row] for row in rows]
        none = torch.full((len(groups), config.candidates), math.nan)
        q = torch.stack(self.critic.score(groups)) if config.critic else none
        rewards = torch.tensor(self.weighted_prm.score(groups)) if self.weighted_prm else none
        weight, floor = config.prm_weight * (self.trust.value if self.trust else 1), screens.span[0]
        scores = candidate_scores(q.nan_to_num(), rewards, valid_replies(groups), weight, config.invalid_score, floor)
        if self.reviewer and config.prm_weight:
            scores += config.prm_weight * _objections(self.reviewer, screens)[rows]
        return q, rewards, scores

    def compare(
        self, screens: Screens, rows: list[int], scores: Tensor, rewards: Tensor, residuals: Tensor | None
    ) -> Tensor:
        """The advantages, [B, N]."""
        if self.config.baseline == "screen":
            advantages = leave_one_out(scores)
        else:  # beside other screens, one that the PRM failed on would look like a bad one
            failed = rewards.isnan().any(dim=1, keepdim=True) & bool(self.weighted_prm)
            advantages = centre(scores.masked_fill(failed, math.nan))
        if residuals is None:
            return advantages
        valid = valid_replies(screens.groups)[rows]
        advantages = add_residuals(advantages, residuals[rows] * valid[:, 0])
        # With step rewards a residual can be of any size, and an invalid reply gets none.
        return rank_invalid_last(advantages, valid) if has_step_rewards(screens.episodes) else advantages

    @property
    def weighted_prm(self) -> RewardSource | None:
        return self.prm if self.config.prm_weight else None

    @cached_property
    def trust(self) -> Trust | None:
        return Trust(self.weighted_prm) if self.weighted_prm and self.config.critic and self.config.prm_trust else None

    @cached_property
    def neighbourhood(self) -> Neighbourhood | None:
        return Neighbourhood(self.critic.embed) if self.config.neighbours else None

    def _report(
        self, screens: Screens, rows: list[int], q: Tensor, rewards: Tensor, advantages: Tensor, metrics: Metrics
    ) -> Update:
        groups = [screens.groups[row] for row in rows]
        metrics |= {"actor/advantage": float(advantages.abs().mean()), "actor/screens": len(rows)}
        metrics |= prm_metrics(rewards[valid_replies(groups)]) if self.weighted_prm else {}
        metrics |= spread_metrics(groups, q) if self.config.critic else {}
        numbers = dict(zip(rows, torch.stack([q, rewards, advantages], dim=1).tolist(), strict=True))
        unscored = [[math.nan] * self.config.candidates] * 3
        shown = [score_step(group.candidates, *numbers.get(row, unscored)) for row, group in enumerate(screens.groups)]
        return Update(metrics, shown)


def _objections(reviewer: RewardSource, screens: Screens) -> Tensor:
    """A review counts against the candidates with the action that ran, which may have been drawn since. -> [B, N]."""
    pairs = zip(steps_of(screens.episodes), screens.groups, strict=True)
    ran = [[candidate.action == step.chosen.action for candidate in group.candidates] for step, group in pairs]
    verdicts = torch.tensor(reviewer.review(transitions_of(screens.episodes)))
    return objections(verdicts, torch.tensor(ran), valid_replies(screens.groups))
