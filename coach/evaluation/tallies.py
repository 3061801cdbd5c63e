"""An evaluation's figures, from each attempt's result."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any

from rollout.types import Task

Report = dict[str, Any]

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class EpisodeResult:
    score: float | None  # None if the episode faulted
    steps: int
    side_effects: bool
    solved_at_reset: bool
    device_steps: int  # of all its tries
    retries: int
    asked: bool = False
    invalid: int = 0  # replies that did not parse

    @property
    def success(self) -> bool:
        return self.score == 1


Results = Mapping[Task, Sequence[EpisodeResult]]


def wilson(rate: float, count: int) -> list[float]:
    """The 95% interval of a share."""
    shrink = _Z**2 / count
    half = math.sqrt(shrink * rate * (1 - rate) + shrink**2 / 4)
    return [max(0.0, (rate + shrink / 2 - half) / (1 + shrink)), min(1.0, (rate + shrink / 2 + half) / (1 + shrink))]


def pass_at(k: int, attempts: int, wins: int) -> float:
    """The chance that k of these attempts, drawn without replacement, hold a success."""
    return 1 - math.comb(attempts - wins, k) / math.comb(attempts, k)


def tally(results: Results) -> Report:
    """A faulted episode counts as unsolved, and as solved in the best case. If none was judged, there is no figure.

    Attempts at one instance are not independent, so each instance counts once in the success and its interval.
    """
    judged = [result for own in results.values() for result in own if result.score is not None]
    by_task, attempts = list(results.values()) if judged else [], max(map(len, results.values()), default=0)
    counts = [(len(own), sum(result.success for result in own)) for own in by_task]
    success = _mean(wins / tries for tries, wins in counts)
    best_case = _mean(fmean(result.success or result.score is None for result in own) for own in by_task)
    low, high = (wilson(rate or 0, len(by_task) or 1) for rate in (success, best_case))
    sizes = sorted({attempts, *(2**power for power in range(attempts.bit_length()))})
    return {
        "success": success,
        "best_case": best_case,
        "interval": [low[0], high[1]] if judged else None,
        "pass_at": {str(k): _mean(pass_at(k, tries, wins) for tries, wins in counts if tries >= k) for k in sizes},
        "mean_score": _mean(fmean(result.score or 0 for result in own) for own in by_task),
        "mean_steps": _mean(result.steps for result in judged),
        "steps_to_succeed": _mean(result.steps for result in judged if result.success),
        "side_effect_rate": _mean(result.side_effects for result in judged),
        "ask_rate": _mean(result.asked for result in judged),
        "invalid_rate": sum(result.invalid for result in judged) / max(1, sum(result.steps for result in judged)),
        "solved_at_reset": sum(result.solved_at_reset for result in judged),
        "planned": sum(map(len, results.values())),
        "episodes": len(judged),
        "faults": sum(map(len, results.values())) - len(judged),
    }


def unstable(results: Results) -> list[Report]:
    """The instances that passed in some attempts and failed in others."""
    judged = {task: [each.success for each in own if each.score is not None] for task, own in results.items()}
    return [
        {"template": task.template, "seed": task.seed, "wins": sum(own), "attempts": len(own)}
        for task, own in judged.items()
        if any(own) and not all(own)
    ]


def tally_by(results: Results, groups_of: Callable[[Task], Iterable[str]]) -> dict[str, Report]:
    groups: dict[str, dict[Task, Sequence[EpisodeResult]]] = defaultdict(dict)
    for task, own in results.items():
        for group in filter(None, groups_of(task)):
            groups[group][task] = own
    return {group: tally(own) for group, own in groups.items()}


def _mean(values: Iterable[float]) -> float | None:
    return fmean(known) if (known := list(values)) else None
