"""How well rewards agree with labels. L is the number of labels, and `good` says which approve their action."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prm.labels import GOOD

BINS = 10

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def auroc(rewards: Floats, good: Flags) -> float | None:
    """The chance that a good action outscores a bad one, a tie counting half. [L], [L] -> None without both kinds."""
    if good.all() or not good.any():
        return None
    bad = np.sort(rewards[~good])
    below, up_to = np.searchsorted(bad, rewards[good], "left"), np.searchsorted(bad, rewards[good], "right")
    return float((below + up_to).mean() / 2 / len(bad))


def calibration(rewards: Floats, good: Flags) -> list[dict[str, float]]:
    """For each tenth of the range that holds rewards: how many, their mean, and the share that is good. [L], [L]."""
    bins = np.minimum((rewards * BINS).astype(int), BINS - 1)
    members = [bins == index for index in np.unique(bins)]
    return [
        {"labels": int(m.sum()), "reward": float(rewards[m].mean()), "good": float(good[m].mean())} for m in members
    ]


def ranking(rewards: Floats, good: Flags, screens: NDArray[np.int64]) -> dict[str, Any]:
    """Within screens that have both kinds, which is all that SSMA learns from. `screens` ascends. [L], [L], [L]."""
    cuts = np.flatnonzero(np.diff(screens)) + 1
    rows = [
        (area, flags[own == own.max()].mean(), flags.mean())
        for own, flags in zip(np.split(rewards, cuts), np.split(good, cuts), strict=True)
        if (area := auroc(own, flags)) is not None
    ]
    means = np.mean(rows, axis=0).tolist() if rows else [None] * 3
    return {"screens": len(rows), **dict(zip(("auroc", "top_is_good", "random_is_good"), means, strict=True))}


def agreement(rewards: Floats, good: Flags) -> dict[str, Any]:
    """[L], [L], with L above 0."""
    right = (rewards >= GOOD) == good
    gaps = [row["labels"] * abs(row["reward"] - row["good"]) for row in calibration(rewards, good)]
    return {
        "labels": len(good),
        "good": float(good.mean()),
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean([right[kind].mean() for kind in (good, ~good) if kind.any()])),
        "auroc": auroc(rewards, good),
        "brier": float(((rewards - good) ** 2).mean()),
        "calibration_error": sum(gaps) / len(good),
    }
