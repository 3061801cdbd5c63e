"""A metric over training, for one run and as the mean of an arm's runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coach.comparison.estimates import TAIL, Array, Draws

MAX_POINTS = 200


@dataclass(frozen=True)
class Curve:
    x: Array
    y: Array


@dataclass(frozen=True)
class Band:
    x: Array
    mean: Array
    low: Array
    high: Array
    held: Array  # how many runs have ended before each x, and count with their last value


def average(curve: Curve, start: float, end: float) -> float:
    """The area under the curve from `start` to `end`, over that width."""
    if not curve.x[0] <= start < end <= curve.x[-1]:
        raise ValueError(f"the curve covers {curve.x[0]} to {curve.x[-1]}, not {start} to {end}")
    x = np.array([start, *curve.x[(curve.x > start) & (curve.x < end)], end])
    y = np.interp(x, curve.x, curve.y)
    return float(np.sum(np.diff(x) * (y[1:] + y[:-1]) / 2) / (end - start))


def band(curves: Sequence[Curve], draws: Draws) -> Band:
    """Runs that have ended stay in the mean: they are the ones that met the target, so dropping them bends it down."""
    ends = np.array([curve.x[-1] for curve in curves])
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[x >= max(curve.x[0] for curve in curves)]
    if len(x) > MAX_POINTS:
        x = np.union1d(np.linspace(x[0], x[-1], MAX_POINTS), [max(ends.min(), x[0])])
    y = np.array([np.interp(x, curve.x, curve.y) for curve in curves])
    weights = np.zeros(draws[1:].shape)
    np.add.at(weights, (np.arange(len(weights))[:, None], draws[1:]), 1 / len(curves))
    low, high = np.quantile(y.T @ weights.T, [TAIL, 1 - TAIL], axis=1)
    return Band(x, y.mean(axis=0), low, high, (x[:, None] > ends).sum(axis=1))
