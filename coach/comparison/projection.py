"""What runs would have taken on devices of another speed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from coach.comparison.estimates import Cost, Estimate, least, median

# Seconds per step, per device. The last is long enough that only device steps matter.
_LATENCIES = [0.0, *np.geomspace(1e-4, 1e7, 111)]


class BreakEven(TypedDict):
    ahead: Literal["always", "never", "above", "below", "unknown"]
    latency: float | None
    censored: bool  # if so, the subject is ahead where `ahead` says, and may be elsewhere too


@dataclass(frozen=True)
class Effort:
    """One run, up to the target or to its last validation."""

    compute: float  # seconds outside the device's calls
    device_steps: float
    censored: bool = False
    floor: "Effort | None" = None  # up to the last validation that was surely short of the target

    def steps(self, charge: int = 0) -> Cost:
        return Cost(self.device_steps + charge, self.censored, (self.floor or self).device_steps + charge)

    def seconds(self, latency: float, devices: int) -> Cost:
        spent = self.compute + self.device_steps * latency / devices
        floor = self.floor.seconds(latency, devices).spent if self.floor else spent
        # Where devices overlap training, `compute` is a difference that can fall.
        return Cost(spent, self.censored, min(floor, spent))


def break_even(subject: Sequence[Effort], baselines: Sequence[Sequence[Effort]], devices: int) -> BreakEven:
    """Where the subject's median is below every baseline's. Medians of lines bend, so it is found by search."""

    def at(latency: float) -> tuple[Estimate, Estimate]:
        own, *others = (
            median([run.seconds(latency, devices) for run in arm], np.arange(len(arm))[None])
            for arm in (subject, *baselines)
        )
        return own, least(others)

    def ahead(latency: float) -> bool:
        own, best = at(latency)
        return bool(own.high[0] < best.low[0])

    grid = [latency * devices for latency in _LATENCIES]
    leads = [ahead(latency) for latency in grid]
    if all(leads):
        return BreakEven(ahead="always", latency=None, censored=False)
    if leads[-1]:
        last = max(index for index, lead in enumerate(leads) if not lead)
        latency = _bisect(ahead, grid[last + 1], grid[last])
    elif leads[0]:
        first = leads.index(False)
        latency = _bisect(ahead, grid[first - 1], grid[first])
    else:
        never = all(own.low[0] >= best.high[0] for own, best in map(at, grid))
        return BreakEven(ahead="never" if never else "unknown", latency=None, censored=False)
    censored = not all(estimate.exact for estimate in at(latency))
    return BreakEven(ahead="above" if leads[-1] else "below", latency=float(f"{latency:.6g}"), censored=censored)


def _bisect(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    for _ in range(40):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return outside
