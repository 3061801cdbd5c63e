"""Estimates the time that a study has left."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heapreplace
from math import ceil, inf
from statistics import fmean

from coach.recipe.stages import stage_order, stage_recipe
from coach.studies.resources import Resources, at_once
from coach.studies.trials import Position, Trial


@dataclass
class Track:
    """A run as the runner has seen it."""

    trial: Trial
    state: str  # waiting, running, finished, failed or stopped
    position: Position = field(default_factory=Position)
    gained: int = 0  # iterations under this runner
    seconds: float = 0  # on the clock for those, which unlike the metrics counts start-up and evaluation


def seconds_left(tracks: Sequence[Track], total: Resources) -> float | None:
    """None until some run has done an iteration."""
    arms = defaultdict(list)
    for track in tracks:
        arms[track.trial.arm].append(track)
    overall, lefts = _pace(tracks), list[tuple[Track, float]]()
    for siblings in arms.values():
        if (pace := _pace(siblings) or overall) is None:
            return None
        limit = _limit(siblings)
        ends = [track.position.iteration for track in siblings if track.state == "finished"]
        for track in (track for track in siblings if track.state in ("waiting", "running")):
            # A run may stop early. The finished ones that got further than it has say when.
            done = track.position.iteration
            end = min(limit, fmean([end for end in ends if end > done] or [limit]))
            left = max(min((end - done) * pace, _time_allowed(track)), pace)  # the final test is still to come
            lefts.append((track, left))
    return _last_end(lefts, total)


def _last_end(lefts: Sequence[tuple[Track, float]], total: Resources) -> float:
    """A run cannot be split, so each waiting one takes the first lane to come free. Wide runs may take longer."""
    fits = [at_once(track.trial.need, total) for track, _ in lefts]
    lanes = [0.0] * max(fits, default=1)
    for _, left in sorted(lefts, key=lambda pair: pair[0].state == "waiting"):
        heapreplace(lanes, lanes[0] + left)
    return max(*lanes, sum(left / fit for (_, left), fit in zip(lefts, fits, strict=True)))


def _time_allowed(track: Track) -> float:
    """What is left of `budget.hours`, which each stage has anew."""
    recipe = track.trial.recipe
    stages = [stage_recipe(recipe, name, recipe.model.name) for name in stage_order(recipe)] or [recipe]
    return 3600 * sum(each.budget.hours or inf for each in stages) - track.position.seconds


def _limit(siblings: Sequence[Track]) -> int:
    """The iteration at which the arm's budget runs out."""
    budget = siblings[0].trial.recipe.budget
    steps = sum(track.position.device_steps for track in siblings)
    if budget.device_steps is None or not steps:
        return budget.iterations
    iterations = sum(track.position.iteration for track in siblings)
    return min(budget.iterations, ceil(budget.device_steps * iterations / steps))


def _pace(tracks: Sequence[Track]) -> float | None:
    """Seconds per iteration."""
    if gained := sum(track.gained for track in tracks):
        return sum(track.seconds for track in tracks if track.gained) / gained
    iterations = sum(track.position.iteration for track in tracks)
    return sum(track.position.seconds for track in tracks) / iterations if iterations else None
