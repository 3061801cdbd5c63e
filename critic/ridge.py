"""Ridge regression, and how far it predicts what it has not fitted. Shapes: S steps of E episodes, D features."""

import torch
from torch import Tensor


def fit_ridge(features: Tensor, targets: Tensor, episodes: Tensor, noise: float) -> tuple[Tensor, Tensor]:
    """The weights, and those that leaving each episode out would give. [S, D], [S], [S] -> [D], [E, D].

    `episodes` numbers them from 0, in order. An episode's steps share their luck, so leaving out less would flatter.
    """
    if features.ndim != 2 or not targets.shape == episodes.shape == features.shape[:1]:
        raise ValueError(f"need [S, D], [S] and [S], got {features.shape}, {targets.shape}, {episodes.shape}")
    count, width = features.shape
    if count <= width:  # the two are equal, and each is quick where its side is short
        fit = torch.linalg.solve(features @ features.T + noise * torch.eye(count), features).T
    else:
        fit = torch.linalg.solve(features.T @ features + noise * torch.eye(width), features.T)
    weights, sizes = fit @ targets, episodes.bincount().tolist()
    parts = zip(
        features.split(sizes), fit.split(sizes, dim=1), (targets - features @ weights).split(sizes), strict=True
    )
    changes = [own @ torch.linalg.solve(torch.eye(len(rows)) - rows @ own, errors) for rows, own, errors in parts]
    return weights, weights - torch.stack(changes)


def earned_trust(predicted: Tensor, actual: Tensor, episodes: Tensor) -> float:
    """The slope of what happened on what was predicted, less its standard error, held to 0 to 1. All [S].

    Predictions that are scaled by it have the least squared error, so 0 means that they are of no use.
    """
    if predicted.ndim != 1 or not predicted.shape == actual.shape == episodes.shape:
        raise ValueError(f"need [S] three times, got {predicted.shape}, {actual.shape}, {episodes.shape}")
    predicted, actual, count = predicted - predicted.mean(), actual - actual.mean(), len(episodes.unique())
    if count < 3 or (spread := float(predicted.square().sum())) < 1e-8:
        return 0.0
    slope = float(predicted @ actual) / spread
    by_episode = episodes.bincount(predicted * (actual - slope * predicted))
    error = float(by_episode.norm()) / spread * (count / (count - 2)) ** 0.5
    return min(max(slope - error, 0.0), 1.0)
