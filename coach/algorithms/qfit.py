"""SSMA's critic learns from executed actions only. The other candidates give each screen's value."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from coach.agent import Agent
from coach.algorithms.base import prm_metrics
from coach.algorithms.neighbourhood import beside, neighbours_of
from coach.cluster.sharing import SharedRewards
from coach.engine import Metrics
from coach.schema import SSMA
from coach.updates import update_critic
from critic.diagnostics import calibration_error
from critic.targets import bootstrapped_returns, outcome_returns, paper_returns
from rollout.types import Episode, Group, steps_of


class QFit:
    def __init__(self, options: SSMA, clip: float, agent: Agent, prm: SharedRewards | None) -> None:
        self.options, self.clip, self.prm, self.timed = options, clip, prm, agent.stopwatch.phase
        self.agent, self.critic, self.learner = agent, agent.scorers["critic"], agent.learners["critic"]

    def __call__(
        self, new: Sequence[Episode], old: Sequence[Episode], groups: Sequence[Group], seed: int
    ) -> tuple[Metrics, Tensor]:
        """`groups` has today's candidates for each step of the new episodes, and then of the old.

        Also returns each new step's surprise: its return less its Q from before the fit.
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
        realised = torch.cat(list(map(partial(outcome_returns, gamma=self.options.gamma), outcomes, lengths)))
        targets = realised
        if bootstraps:
            bootstrap = partial(bootstrapped_returns, gamma=self.options.gamma, trace=self.options.trace)
            targets = torch.cat(list(map(bootstrap, q[:, 1:].mean(dim=1).clamp(0, 1).split(lengths), outcomes)))
        elif self.prm:
            with self.timed("scoring"):
                rewards = torch.tensor(self.prm.score(executed))[:, 0]
            paper = partial(paper_returns, gamma=self.options.gamma, weight=self.options.process_weight)
            targets = realised = torch.cat(list(map(paper, rewards.round().split(lengths), outcomes)))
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
