"""How far a critic can be trusted. Shapes: B executed actions, or the A distinct actions of one screen."""

import math
from collections.abc import Hashable, Sequence

import torch
from scipy.stats import spearmanr
from torch import Tensor


def calibration_error(q: Tensor, returns: Tensor, bins: int = 5) -> float:
    """The gap between mean Q and mean return, averaged over equal bins in order of Q. [B], [B]."""
    if q.ndim != 1 or q.shape != returns.shape:
        raise ValueError(f"need [B] twice, got {tuple(q.shape)}, {tuple(returns.shape)}")
    errors = (q - returns)[q.argsort(stable=True)]
    return float(torch.stack([part.sum().abs() for part in errors.tensor_split(bins)]).sum() / len(q))


def rank_correlation(scores: Tensor, true_values: Tensor) -> float:
    """Spearman's. NaN if the actions are all as good, and 0 if they differ and the scores do not. [A], [A]."""
    if true_values.min() == true_values.max():
        return math.nan
    return float(spearmanr(scores, true_values).statistic) if scores.min() < scores.max() else 0.0


def regret(scores: Tensor, true_values: Tensor) -> float:
    """The value lost by taking the top score in place of the best action. Ties are broken at random. [A], [A]."""
    return float(true_values.max() - true_values[scores == scores.max()].mean())


def spread_within(q: Sequence[float], kinds: Sequence[Hashable]) -> list[float]:
    """The standard deviation of Q in each kind that has more than one member."""
    members: dict[Hashable, list[float]] = {}
    for kind, value in zip(kinds, q, strict=True):
        members.setdefault(kind, []).append(value)
    return [float(torch.tensor(values).std(correction=0)) for values in members.values() if len(values) > 1]
