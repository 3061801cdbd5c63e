"""Measures a policy's success on held-out instances."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from scipy.stats import binomtest
from torch import Tensor

from coach.agent import Agent
from coach.cluster.fleet import Fleet
from coach.judging import Review, unreviewed
from coach.tasks import Split, TaskSet
from rollout.pool import Job, Turn
from rollout.types import Candidate, Episode, Group, Screen, State

Report = dict[str, Any]

_BLANK = State("", Screen("", (0, 0), b""))


def evaluate_policy(
    agent: Agent,
    fleet: Fleet,
    tasks: TaskSet,
    split: Split,
    episodes: int,
    decoding: str,
    seed: int,
    best_of: int = 1,
    review: Review = unreviewed,
) -> Report:
    """With `best_of` above 1, the critic picks among that many samples, whatever the decoding."""
    policy = agent.policy.for_evaluation()
    alone = threading.Lock()  # a pool may ask for several batches at once

    def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        states, seeds = [turn.state for turn in turns], [turn.seed for turn in turns]
        with alone:
            if best_of == 1:
                return policy.sample(states, 1, seeds, decoding == "greedy")
            groups = list(map(Group, states, policy.sample(states, best_of, seeds)))
            return list(map(_highest, groups, agent.scorers["critic"].score(groups)))

    chosen, keep = tasks.for_evaluation(split, episodes), without_screens(review)
    played = fleet.collect([Job(task, tasks.max_steps[task.template], act, seed, keep) for task in chosen])
    last = [tries[-1] for tries in played]
    templates = {name: [episode for episode in last if episode.task.template == name] for name in tasks.eval}
    return {
        "split": split,
        "decoding": decoding if best_of == 1 else f"best of {best_of}",
        **_success(last),
        "device_steps": sum(episode.device_steps for tries in played for episode in tries),
        "retries": sum(len(tries) - 1 for tries in played),
        "overlap": tasks.overlap(),
        "templates": {name: _success(own) for name, own in templates.items() if own},
    }


def describe_success(report: Report) -> str:
    faults = f", and {report['faults']} faulted" if report["faults"] else ""
    if report["success"] is None:
        return f"no episode had an outcome{faults}"
    low, high = report["interval"]
    return f"{report['success']:.1%} of {report['episodes']} episodes (95% interval {low:.0%} to {high:.0%}){faults}"


def _highest(group: Group, q: Tensor) -> tuple[Candidate]:
    ranks = [
        (candidate.action is not None, value) for candidate, value in zip(group.candidates, q.tolist(), strict=True)
    ]
    return (group.candidates[ranks.index(max(ranks))],)


def without_screens(review: Review) -> Review:
    """Once an episode is judged, a report needs none, and a benchmark's would fill the memory."""
    return lambda tries: [
        replace(episode, steps=tuple(replace(step, state=_BLANK) for step in episode.steps), last_state=None)
        for episode in review(tries)
    ]


def _success(episodes: Sequence[Episode]) -> Report:
    """Faulted episodes are counted apart: they are neither successes nor failures."""
    outcomes = [episode.outcome for episode in episodes if episode.outcome]
    judged, wins = len(outcomes), sum(outcome.success for outcome in outcomes)
    return {
        "success": wins / judged if judged else None,
        "interval": list(map(float, binomtest(wins, judged).proportion_ci(method="wilson"))) if judged else None,
        "mean_score": fmean(outcome.score for outcome in outcomes) if judged else None,
        "solved_at_reset": sum(outcome.solved_at_reset for outcome in outcomes),
        "episodes": judged,
        "faults": len(episodes) - judged,
    }
