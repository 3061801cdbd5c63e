"""How far a critic can be trusted. Shapes: B executed actions, or the A distinct actions of one screen."""

import math
from collections.abc import Hashable, Sequence
from statistics import fmean

import torch
from scipy.stats import spearmanr
from torch import Tensor

from rollout.types import Group, Metrics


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


def explained_variance(q: Tensor, target: Tensor) -> float:
    """1 for a perfect fit, 0 for one no better than a constant, and NaN if the targets are all equal. [B], [B]."""
    spread = float(target.var(correction=0))
    return 1 - float((target - q).var(correction=0)) / spread if spread > 0 else float("nan")


def calibration_metrics(q: Tensor, returns: Tensor) -> Metrics:
    known = returns.isfinite()
    return {
        "critic/calibration_error": calibration_error(q[known], returns[known]),
        "critic/bias": float((q - returns)[known].mean()),
    }


def spread_metrics(groups: Sequence[Group], q: Tensor) -> Metrics:
    """Equal actions have equal value, so a spread among them means that the critic is judging the thought."""
    among_thoughts = []
    for group, values in zip(groups, q.tolist(), strict=True):
        replies = {c.text: (value, c.action) for c, value in zip(group.candidates, values, strict=True) if c.action}
        among_thoughts += spread_within([v for v, _ in replies.values()], [action for _, action in replies.values()])
    return {
        "critic/q_spread": float(q.std(dim=1, correction=0).mean()),
        "critic/thought_spread": fmean(among_thoughts) if among_thoughts else math.nan,
    }
