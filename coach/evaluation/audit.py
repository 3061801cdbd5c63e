"""Checks the critic's ranking of actions that never ran, by forking screens and running them all.

The starting policy finds the screens and their actions, so every audit of a run ranks the same ones. Their true values
are those under today's policy, which is what the critic learns.

Audit episodes are neither stored nor counted as training, and their seeds are their own.
"""

import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

import torch
from torch import Tensor

from coach.agent.agent import Agent
from coach.algorithms.objectives import candidate_scores, shrink
from coach.collection.judging import Review, unreviewed
from coach.config.needs import QRanking
from coach.config.schema import Recipe
from coach.evaluation.policy import without_screens
from coach.tasks.taskset import TaskSet
from critic.diagnostics import rank_correlation, regret
from critic.returns import discounted_sums
from critic.targets import return_range, step_rewards
from prm.scoring import Rewards
from rollout.devices.base import can_fork
from rollout.errors import DeviceFault
from rollout.model.policy import Policy
from rollout.pool import Fork, Job, Pool, Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Metrics, Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ForkPoint:
    """A screen on which the starting policy would take different actions."""

    task: Task
    snapshot: object
    group: Group  # one candidate for each distinct action
    ranked: int  # the first so many are the starting policy's. The rest are only today's
    shares: tuple[float, ...] = ()  # of today's draws


class CriticAudit:
    def __init__(
        self,
        recipe: Recipe,
        ranking: QRanking,
        agent: Agent,
        start: Policy,
        prm: Rewards | None,
        pool: Pool,
        tasks: TaskSet,
        review: Review = unreviewed,
    ) -> None:
        self.recipe, self.ranking, self.agent, self.pool, self.tasks = recipe, ranking, agent, pool, tasks
        self.prm, self.review = prm if prm and prm.scores and ranking.prm_weight else None, review
        self.start, self.seed = start, derive_seed(recipe.seed, "audit")
        self._alone = threading.Lock()  # a pool may ask for several batches at once
        self.can_fork = all(pool.on_each(lambda handle: handle.call("start", can_fork)).values())
        if not self.can_fork:
            log.warning("This device cannot snapshot, so the critic is checked only on executed actions.")

    def __call__(self) -> Metrics:
        if not self.can_fork:
            return {}
        policy = self.agent.policy.for_evaluation()
        choices, scouted = self._find_choices(self.start.for_evaluation())
        states, seeds = [each.group.state for each in choices], [derive_seed(self.seed, n) for n in range(len(choices))]
        choices = list(map(_with_draws, choices, policy.sample(states, self.recipe.audit.candidates, seeds)))
        true_values, forked = self._roll_out(policy, choices)
        metrics: Metrics = {"audit/device_steps": sum(episode.device_steps for episode in (*scouted, *forked))}
        known = [row for row, values in enumerate(true_values) if values.isfinite().all()]
        groups = [Group(states[row], choices[row].group.candidates[: choices[row].ranked]) for row in known]
        q = self.agent.q(groups)
        rewards = self.prm.score(groups) if self.prm else [[0.0] * len(each) for each in q]
        floor, _ = return_range([*scouted, *forked], self.ranking.gamma)
        rows = [self._compare(choices[row], true_values[row], q[i], rewards[i], floor) for i, row in enumerate(known)]
        for name in rows[0] if rows else ():
            if values := [row[name] for row in rows if math.isfinite(row[name])]:
                metrics[f"audit/{name}"] = fmean(values)
        return metrics | {"audit/screens": len(rows)}

    def _find_choices(self, policy: Policy) -> tuple[list[_ForkPoint], list[Episode]]:
        """Plays validation tasks, one for each screen that is wanted, and picks among their contested screens."""
        options, snapshots = self.recipe.audit, {}

        def scout(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
            with self._alone:
                drawn = policy.sample([turn.state for turn in turns], options.candidates, [turn.seed for turn in turns])
            for turn, candidates in zip(turns, drawn, strict=True):
                if len({candidate.action for candidate in candidates} - {None}) > 1:
                    try:
                        snapshots[turn.seed] = turn.ask(lambda device: device.snapshot())
                    except DeviceFault as fault:
                        log.warning("The audit leaves out a screen, since its snapshot failed: %s", fault)
            return drawn

        tasks = self.tasks.for_evaluation("validation", options.screens)
        actor = self.agent.grounding.executing(scout)
        jobs = [Job(task, self.tasks.max_steps[task.template], actor, self.seed) for task in tasks]
        played = self.pool.collect(jobs)
        choices = [
            _fork_point(job.task, snapshots[job.turn_seed(index)], step)
            for job, (*_, episode) in zip(jobs, played, strict=True)
            for index, step in enumerate(episode.steps)
            if episode.outcome and job.turn_seed(index) in snapshots
        ]
        picked = Random(self.seed).sample(choices, min(options.screens, len(choices)))
        return picked, [episode for tries in played for episode in tries]

    def _roll_out(self, policy: Policy, choices: Sequence[_ForkPoint]) -> tuple[list[Tensor], list[Episode]]:
        """Each action's mean discounted return under the policy: NaN if every rollout faulted."""

        def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
            with self._alone:
                return policy.sample([turn.state for turn in turns], 1, [turn.seed for turn in turns])

        rollouts, grounding = self.recipe.audit.rollouts, self.agent.grounding
        actor, rivals = grounding.executing(act), grounding.every([choice.group for choice in choices])
        jobs = [
            Job(
                *(choice.task, self.tasks.max_steps[choice.task.template], actor),
                seed=derive_seed(self.seed, rollout),  # rivals get the same luck, which steadies their difference
                keep=lambda tries: without_screens(self.review(tries)),
                fork=Fork(choice.snapshot, choice.group.state, candidate),
            )
            for choice, candidates in zip(choices, rivals, strict=True)
            for candidate in candidates
            for rollout in range(rollouts)
        ]
        played = self.pool.collect(jobs)
        lasts, gamma = [last for *_, last in played], self.ranking.gamma
        returns = [
            last.success * gamma ** (len(last.steps) - 1) + float(discounted_sums(paid, gamma)[0])
            if last.outcome
            else math.nan
            for last, paid in zip(lasts, step_rewards(lasts), strict=True)
        ]
        means = torch.tensor(returns).view(-1, rollouts).nanmean(dim=1)
        sizes = [len(choice.group.candidates) for choice in choices]
        return list(means.split(sizes)), [episode for tries in played for episode in tries]

    def _compare(
        self, choice: _ForkPoint, true_values: Tensor, q: Tensor, rewards: Sequence[float], floor: float
    ) -> Metrics:
        ranking, valid = self.ranking, torch.ones(1, len(q), dtype=torch.bool)
        trust = self.agent.probes.fit.critic_trust if self.recipe.needs.probes and self.agent.probes else 1
        scores = candidate_scores(
            shrink(q[None], trust), torch.tensor([rewards]), valid, ranking.prm_weight, ranking.invalid_score, floor
        )
        own, true_values = torch.tensor(choice.shares) @ true_values, true_values[: choice.ranked]
        same_scale = not ranking.process_rewards or self.recipe.prm.name == "none"
        return {
            "rank_correlation": rank_correlation(q, true_values),
            "regret": regret(q, true_values),
            "score_regret": regret(scores[0], true_values),
            "random_regret": float(true_values.max() - own),
            "overestimation": float((q - true_values).mean()) if same_scale else math.nan,
        }


def _fork_point(task: Task, snapshot: object, group: Group) -> _ForkPoint:
    distinct = {candidate.action: candidate for candidate in group.candidates if candidate.action}
    return _ForkPoint(task, snapshot, Group(group.state, tuple(distinct.values())), len(distinct))


def _with_draws(choice: _ForkPoint, drawn: Sequence[Candidate]) -> _ForkPoint:
    """If none of them is valid, the shares are NaN."""
    known, actions = {each.action: each for each in choice.group.candidates}, [c.action for c in drawn if c.action]
    known |= {each.action: each for each in drawn if each.action and each.action not in known}
    shares = tuple(actions.count(action) / len(actions) if action and actions else math.nan for action in known)
    return replace(choice, group=Group(choice.group.state, tuple(known.values())), shares=shares)
