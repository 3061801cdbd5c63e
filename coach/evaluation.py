"""Measures a policy's success on held-out instances."""

from collections.abc import Sequence
from typing import Any

from scipy.stats import binomtest

from coach.tasks import Split, TaskSet
from rollout.devices import Device
from rollout.model.policy import Policy
from rollout.pool import Turn, collect
from rollout.types import Candidate, Episode

Report = dict[str, Any]


def evaluate_policy(
    policy: Policy, devices: Sequence[Device], tasks: TaskSet, split: Split, episodes: int, decoding: str, seed: int
) -> Report:
    def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return policy.sample([turn.state for turn in turns], 1, [turn.seed for turn in turns], decoding == "greedy")

    played = collect(devices, tasks.for_evaluation(split, episodes), tasks.max_steps, act, seed)
    templates = {name: [e for e in played.episodes if e.task.template == name] for name in tasks.eval}
    return {
        "split": split,
        "decoding": decoding,
        **_success(played.episodes),
        "device_steps": played.usage.steps,
        "templates": {name: _success(own) for name, own in templates.items() if own},
    }


def describe_success(report: Report) -> str:
    faults = f", and {report['faults']} faulted" if report["faults"] else ""
    if report["success"] is None:
        return f"no episode had an outcome{faults}"
    low, high = report["interval"]
    return f"{report['success']:.1%} of {report['episodes']} episodes (95% interval {low:.0%} to {high:.0%}){faults}"


def _success(episodes: Sequence[Episode]) -> Report:
    """Faulted episodes are counted apart: they are neither successes nor failures."""
    judged, wins = sum(e.outcome is not None for e in episodes), sum(e.success for e in episodes)
    return {
        "success": wins / judged if judged else None,
        "interval": list(map(float, binomtest(wins, judged).proportion_ci(method="wilson"))) if judged else None,
        "episodes": judged,
        "faults": len(episodes) - judged,
    }
