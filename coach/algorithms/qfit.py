"""SSMA's critic learns from executed actions only. The other candidates give each screen's value."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from coach.agent import Agent
from coach.algorithms.base import prm_metrics
from coach.algorithms.neighbourhood import beside, neighbours_of
from coach.algorithms.returns import lambda_returns, realised_returns, reward_returns
from coach.cluster.sharing import SharedRewards
from coach.engine import Metrics
from coach.schema import SSMA
from coach.updates import update_critic
from critic.diagnostics import calibration_error
from critic.targets import paper_returns
from rollout.types import Episode, Group, steps_of


class QFit:
    def __init__(self, options: SSMA, clip: float, agent: Agent, prm: SharedRewards | None) -> None:
        self.options, self.clip, self.prm, self.timed = options, clip, prm, agent.stopwatch.phase
        self.agent, self.critic, self.learner = agent, agent.scorers["critic"], agent.learners["critic"]

    def __call__(
        self,
        new: Sequence[Episode],
        old: Sequence[Episode],
        groups: Sequence[Group],
        span: tuple[float, float],
        seed: int,
    ) -> tuple[Metrics, Tensor]:
        """`groups` has today's candidates for each step of the new episodes, and then of the old.

        No return is outside `span`. Also returns each new step's surprise: its return less its Q from before the fit.
        """
        episodes = [*new, *old]
        steps = steps_of(episodes)
        executed = beside([Group(step.state, (step.chosen,)) for step in steps], neighbours_of(groups))
        bootstraps = self.options.returns == "outcome"
        both = [Group(step.state, (step.chosen, *group.candidates)) for step, group in zip(steps, groups, strict=True)]
        with self.timed("scoring"):
            q = torch.stack(self.agent.score("critic", beside(both, neighbours_of(groups)) if bootstraps else executed))
        old_q, metrics = q[:, 0], {}
        lengths, outcomes = [len(each.steps) for each in episodes], [float(each.success) for each in episodes]
        targets = realised = realised_returns(episodes, self.options.gamma)
        if bootstraps:
            values = q[:, 1:].mean(dim=1).clamp(*span)
            targets = lambda_returns(episodes, values, self.options.gamma, self.options.trace)
        elif self.prm:
            with self.timed("scoring"):
                rewards = torch.tensor(self.prm.score(executed))[:, 0]
            paper = partial(paper_returns, gamma=self.options.gamma, weight=self.options.process_weight)
            judged = torch.cat(list(map(paper, rewards.round().split(lengths), outcomes)))
            targets = realised = judged + reward_returns(episodes, self.options.gamma)
            metrics = prm_metrics(rewards)
        unseen = slice(sum(lengths[: len(new)]))
        metrics |= _calibration(old_q[unseen], realised[unseen])
        metrics |= update_critic(self.learner, self.critic, executed, targets, old_q, self.clip, seed)
        return metrics, (realised - old_q)[unseen]


def _calibration(q: Tensor, returns: Tensor) -> Metrics:
    known = returns.isfinite()
    return {
        "critic/calibration_error": calibration_error(q[known], returns[known]),
        "critic/bias": float((q - returns)[known].mean()),
    }
