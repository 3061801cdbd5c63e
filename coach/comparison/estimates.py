"""Medians, ratios and bootstrap intervals of costs that are known only within limits."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

DRAWS = 10_000
TAIL = 0.025

Array = NDArray[np.float64]
Draws = NDArray[np.int64]
Bound = Literal["over", "at_least", "at_most", "unknown"]


class Figure(TypedDict):
    value: float | None
    censored: bool
    bound: Bound | None
    interval: list[float | None] | None  # an open end is None
    range: list[float | None] | None  # what these very runs leave open, before any allowance for other seeds


@dataclass(frozen=True)
class Cost:
    """What one run spent to reach the target or, if it is censored, without reaching it."""

    spent: float
    censored: bool = False
    floor: float | None = None  # what it had spent when it was last known to be short of the target


@dataclass(frozen=True)
class Estimate:
    """The least and the most that a quantity can be, whatever the runs did while nobody measured them.

    Both are [1 + DRAWS]: first on the seeds as they are, then in each bootstrap draw.
    """

    low: Array
    high: Array
    seeds: int
    seen: float  # going by the validations alone

    @property
    def censored(self) -> bool:
        return bool(self.seen != self.high[0])

    @property
    def exact(self) -> bool:
        return bool(self.low[0] == self.high[0])


def resample(seeds: int, name: str) -> Draws:
    """[1 + DRAWS, seeds] indices. Each name has its own stream, so arms are independent of one another."""
    draws = np.random.default_rng(zlib.crc32(name.encode())).integers(seeds, size=(DRAWS, seeds))
    return np.vstack([np.arange(seeds), draws])


def median(costs: Sequence[Cost], draws: Draws) -> Estimate:
    low = np.array([cost.spent if cost.floor is None else cost.floor for cost in costs], dtype=float)
    high = np.array([math.inf if cost.censored else cost.spent for cost in costs], dtype=float)
    seen = float(np.median([cost.spent for cost in costs]))
    return Estimate(np.median(low[draws], axis=1), np.median(high[draws], axis=1), len(costs), seen)


def mean(values: Sequence[float], draws: Draws) -> Estimate:
    means = np.array(values, dtype=float)[draws].mean(axis=1)
    return Estimate(means, means, len(values), means[0])


def least(estimates: Sequence[Estimate]) -> Estimate:
    """Chooses again in every draw, so the interval allows for having picked the best."""
    low, high = np.min([e.low for e in estimates], axis=0), np.min([e.high for e in estimates], axis=0)
    best = min(estimates, key=rank)
    return Estimate(low, high, best.seeds, best.seen)


def rank(estimate: Estimate) -> tuple[float, float]:
    return estimate.seen, float(estimate.high[0])


def interval(estimate: Estimate) -> list[float | None] | None:
    """The central 95% of the draws. One seed shows no spread, so it has no interval."""
    if estimate.seeds < 2:
        return None
    low, high = np.sort(estimate.low[1:]), np.sort(estimate.high[1:])
    tail = int(TAIL * len(low))  # ranks, since infinite draws cannot be interpolated
    return [_finite(low[tail]), _finite(high[-1 - tail])]


def figure(estimate: Estimate) -> Figure:
    if not estimate.censored:
        return _figure(estimate, estimate.seen, None)
    return _figure(estimate, estimate.low[0], "over" if math.isinf(estimate.high[0]) else "at_least")


def ratio(top: Estimate, bottom: Estimate) -> Figure:
    """`top` over `bottom`. There is none where either side cost nothing."""
    if not top.high[0] or not bottom.high[0]:
        return no_figure()
    # A draw in which a side cost nothing says nothing about the ratio, so it widens the interval.
    low = np.divide(top.low, bottom.high, out=np.zeros_like(top.low), where=bottom.high > 0)
    high = np.divide(
        top.high, bottom.low, out=np.full_like(top.high, math.inf), where=(bottom.low > 0) & (top.high > 0)
    )
    both = Estimate(low, high, min(top.seeds, bottom.seeds), top.high[0] / bottom.seen if bottom.seen else math.inf)
    if not top.censored and not bottom.censored:
        return _figure(both, both.seen, None)
    if low[0] > 0 and (top.censored or math.isinf(high[0])):
        return _figure(both, low[0], "at_least")
    if math.isfinite(high[0]):
        return _figure(both, high[0], "at_most")
    return Figure(value=None, censored=True, bound="unknown", interval=None, range=None)


def no_figure() -> Figure:
    return Figure(value=None, censored=False, bound=None, interval=None, range=None)


def side_of_one(ends: Sequence[float | None] | None) -> int:
    """1 if a ratio's interval or range is above 1, -1 if it is below, and otherwise 0.

    An end may touch 1, since a run needs more than it had spent when it was still short of the target.
    """
    low, high = ends or (None, None)
    return int(low is not None and low >= 1) - int(high is not None and high <= 1)


def _figure(estimate: Estimate, value: float, bound: Bound | None) -> Figure:
    limits = None if estimate.exact else [_finite(estimate.low[0]), _finite(estimate.high[0])]
    return Figure(value=_finite(value), censored=bool(bound), bound=bound, interval=interval(estimate), range=limits)


def _finite(value: float) -> float | None:
    return float(f"{value:.12g}") if math.isfinite(value) else None  # drops the noise of summing
