"""Medians, ratios and bootstrap intervals where some runs never reached the target."""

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


@dataclass(frozen=True)
class Cost:
    """What one run spent to reach the target or, if it is censored, without reaching it."""

    spent: float
    censored: bool = False


@dataclass(frozen=True)
class Estimate:
    """The least and the most that a quantity can be, whatever the censored runs would have gone on to do.

    Both are [1 + DRAWS]: first on the seeds as they are, then in each bootstrap draw.
    """

    low: Array
    high: Array
    seeds: int

    @property
    def exact(self) -> bool:
        return bool(self.low[0] == self.high[0])


def resample(seeds: int, name: str) -> Draws:
    """[1 + DRAWS, seeds] indices. Each name has its own stream, so arms are independent of one another."""
    draws = np.random.default_rng(zlib.crc32(name.encode())).integers(seeds, size=(DRAWS, seeds))
    return np.vstack([np.arange(seeds), draws])


def median(costs: Sequence[Cost], draws: Draws) -> Estimate:
    low = np.array([cost.spent for cost in costs], dtype=float)
    high = np.array([math.inf if cost.censored else cost.spent for cost in costs], dtype=float)
    return Estimate(np.median(low[draws], axis=1), np.median(high[draws], axis=1), len(costs))


def mean(values: Sequence[float], draws: Draws) -> Estimate:
    means = np.array(values, dtype=float)[draws].mean(axis=1)
    return Estimate(means, means, len(values))


def least(estimates: Sequence[Estimate]) -> Estimate:
    """Chooses again in every draw, so the interval allows for having picked the best."""
    low, high = np.min([e.low for e in estimates], axis=0), np.min([e.high for e in estimates], axis=0)
    return Estimate(low, high, min(estimates, key=rank).seeds)


def rank(estimate: Estimate) -> tuple[float, float]:
    return float(estimate.low[0]), float(estimate.high[0])


def interval(estimate: Estimate) -> list[float | None] | None:
    """The central 95% of the draws. One seed shows no spread, so it has no interval."""
    if estimate.seeds < 2:
        return None
    low, high = np.sort(estimate.low[1:]), np.sort(estimate.high[1:])
    tail = int(TAIL * len(low))  # ranks, since infinite draws cannot be interpolated
    return [_finite(low[tail]), _finite(high[-1 - tail])]


def figure(estimate: Estimate) -> Figure:
    bound: Bound | None = None if estimate.exact else "over" if math.isinf(estimate.high[0]) else "at_least"
    return Figure(value=_finite(estimate.low[0]), censored=bool(bound), bound=bound, interval=interval(estimate))


def ratio(top: Estimate, bottom: Estimate) -> Figure:
    """`top` over `bottom`. There is none where either side cost nothing."""
    if not top.high[0] or not bottom.high[0]:
        return no_figure()
    # A draw in which a side cost nothing says nothing about the ratio, so it widens the interval.
    low = np.divide(top.low, bottom.high, out=np.zeros_like(top.low), where=bottom.high > 0)
    high = np.divide(
        top.high, bottom.low, out=np.full_like(top.high, math.inf), where=(bottom.low > 0) & (top.high > 0)
    )
    spread = interval(Estimate(low, high, min(top.seeds, bottom.seeds)))
    if top.exact and bottom.exact:
        return Figure(value=_finite(low[0]), censored=False, bound=None, interval=spread)
    if low[0] > 0 and not top.exact:
        return Figure(value=_finite(low[0]), censored=True, bound="at_least", interval=spread)
    if math.isfinite(high[0]):
        return Figure(value=_finite(high[0]), censored=True, bound="at_most", interval=spread)
    return Figure(value=None, censored=True, bound="unknown", interval=None)


def no_figure() -> Figure:
    return Figure(value=None, censored=False, bound=None, interval=None)


def side_of_one(ratio: Figure) -> int:
    """1 if the whole interval is above 1, -1 if it is below, and otherwise 0."""
    low, high = ratio["interval"] or (None, None)
    return 1 if low is not None and low > 1 else -1 if high is not None and high < 1 else 0


def _finite(value: float) -> float | None:
    return float(f"{value:.12g}") if math.isfinite(value) else None  # drops the noise of summing
