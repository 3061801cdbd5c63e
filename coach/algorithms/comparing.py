"""What both forms of SSMA do with a screen's candidates once they have a Q. Shapes: B screens, N candidates."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from coach.algorithms.base import Algorithm, Update, prm_metrics, valid_replies
from coach.algorithms.candidates import Experience, Screens, is_contested
from coach.algorithms.config import SSMAConfig
from coach.algorithms.objectives import candidate_scores, centre, leave_one_out, objections
from coach.algorithms.scores import score_step
from critic.diagnostics import spread_metrics
from prm.scoring import RewardSource
from prm.trust import Trust
from rollout.pool import Turn
from rollout.types import Candidate, Episode, Group, Metrics


class Comparing(Algorithm[SSMAConfig]):
    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return self.sample(turns, 1 if self.config.resample else self.config.candidates)

    def experience(self, episodes: Sequence[Episode], iteration: int) -> Experience:
        recent = self.recent(iteration)
        return Experience(episodes, recent, self.config, self.agent, self.reviewer if self.config.prm_weight else None)

    def contested(self, groups: Sequence[Group]) -> list[int]:
        """The screens to learn from. One whose candidates are all the same reply has nothing to compare."""
        skips = self.config.contested_only and self.config.candidates > 1
        return [row for row, group in enumerate(groups) if not skips or is_contested(group)]

    def score(self, screens: Screens, rows: list[int], q: Tensor) -> tuple[Tensor, Tensor]:
        """The PRM's reward, which like Q is NaN where there is none, and the score that they add up to. All [B, N]."""
        config, groups = self.config, [screens.groups[row] for row in rows]
        rewards = torch.tensor(self.weighted_prm.score(groups)) if self.weighted_prm else torch.full_like(q, math.nan)
        weight, valid = config.prm_weight * self.prm_trust, valid_replies(groups)
        scores = candidate_scores(q.nan_to_num(), rewards, valid, weight, config.invalid_score, screens.floor)
        if screens.verdicts:
            scores += config.prm_weight * _objections(screens)[rows]
        return rewards, scores

    def compare(self, scores: Tensor, rewards: Tensor) -> Tensor:
        """The advantages, [B, N]."""
        if self.config.baseline == "screen":
            return leave_one_out(scores)
        # Beside other screens, one that the PRM failed on would look like a bad one.
        failed = rewards.isnan().any(dim=1, keepdim=True) & bool(self.weighted_prm)
        return centre(scores.masked_fill(failed, math.nan))

    @property
    def weighted_prm(self) -> RewardSource | None:
        return self.prm if self.config.prm_weight else None

    @property
    def prm_trust(self) -> float:
        """How far outcomes bore the PRM out, when it was last checked."""
        return self.memory.get("trust", 1.0)

    def check_prm(self, episodes: Sequence[Episode]) -> Metrics:
        if not self.trust:
            return {}
        metrics = self.trust.review(episodes)
        self.memory["trust"] = self.trust.value
        return metrics

    @cached_property
    def trust(self) -> Trust | None:
        return Trust(self.weighted_prm) if self.weighted_prm and self.config.critic and self.config.prm_trust else None

    def report(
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


def _objections(screens: Screens) -> Tensor:
    """A review counts against the candidates with the action that ran, which may have been drawn since. -> [B, N]."""
    pairs = zip(screens.moves, screens.groups, strict=True)
    ran = [[candidate.action == move.candidate.action for candidate in group.candidates] for move, group in pairs]
    return objections(torch.tensor(screens.verdicts), torch.tensor(ran), valid_replies(screens.groups))
