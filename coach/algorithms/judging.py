"""How SSMA turns the probes' values into advantages. Shapes: B screens, N candidates."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from coach.agent.probes import Probes
from coach.algorithms.base import valid_replies
from coach.algorithms.candidates import Screens
from coach.algorithms.comparing import Comparing
from coach.algorithms.frozen import FrozenRoles
from coach.algorithms.objectives import add_residuals, centre, rank_invalid_last, score_gain, shrink
from critic.targets import realised_returns
from rollout.types import Episode, Group

ANCHOR = 0.35  # the score that a nat of drift from the starting policy costs, times the root of the episodes known


class Judging(Comparing):
    @property
    def probes(self) -> Probes:
        assert self.agent.probes
        return self.agent.probes

    @property
    def confidence(self) -> float:
        """The trust in the critic or the PRM, whichever is higher. With none, stored screens have nothing to teach."""
        fit, is_online = self.probes.fit, {member.name for member in self.recipe.prm.members} == {"online"}
        prm = self.prm_trust * (fit.prm_trust if is_online else 1) if self.rewards and self.config.prm_weight else 0
        return max(fit.critic_trust, prm)

    def read(self, groups: Sequence[Group], frozen: FrozenRoles) -> list[Tensor]:
        """Each candidate's Q, and its drift: the log of how much likelier it has become. [2, N] for each group."""
        frozen.read(groups)
        none = torch.full((len(groups), self.config.candidates), math.nan)
        rows = zip(
            groups, self.probes.q(groups) if self.config.critic else none, self.probes.reader(groups), strict=True
        )
        found = []
        for group, q, readings in rows:
            pairs = zip(group.candidates, readings, strict=True)
            drift = [sum(c.log_probs) - float(start.log_probs.sum()) if c.log_probs else 0.0 for c, start in pairs]
            found.append(torch.stack([q, torch.tensor(drift)]))
        return found

    def judge(self, screens: Screens, rows: list[int], read: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """The PRM's rewards and the advantages of these rows. [B, 2, N] -> [B, N] twice."""
        (q, drift), valid = read.unbind(dim=1), valid_replies([screens.groups[row] for row in rows])
        rewards, scores = self.score(screens, rows, shrink(q, self.probes.fit.critic_trust))
        # Without this pull, the policy would go on for ever towards any error in the scores.
        anchor = ANCHOR * self.confidence / max(1, self.probes.episodes) ** 0.5
        advantages = score_gain(screens.episode_length) * self.compare(scores - anchor * drift * valid, rewards)
        return rewards, rank_invalid_last(add_residuals(advantages, residuals[rows] * valid[:, 0]), valid)

    def residuals(self, episodes: Sequence[Episode], screens: Screens, expected: Tensor) -> Tensor:
        """What each new step returned, less their mean and what the critic `expected` beyond that. [S] -> [B].

        It is 0 on a screen whose candidates were all drawn afterwards, since none of them ran.
        """
        residuals = torch.zeros(len(screens.groups))
        if not self.config.resample:
            residuals[: len(expected)] = centre(realised_returns(episodes, self.config.gamma)) - expected
        return residuals
