"""A PRM on the policy's backbone. It reads the screenshot, instruction, history and candidate, and nothing else."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from prm.labels import GOOD
from rollout.model.scorer import Scorer
from rollout.types import Candidate, Group, LabelledGroup, Metrics, State


class LearnedPRM:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def score(self, state: State, candidates: Sequence[Candidate]) -> Sequence[float]:
        return self.score_batch([Group(state, tuple(candidates))])[0]

    def score_batch(self, groups: Sequence[Group]) -> list[list[float]]:
        return [logits.sigmoid().tolist() for logits in self.scorer.score(groups)]


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy against labels in [0, 1]. [C], [C] -> [C]."""
    return binary_cross_entropy_with_logits(logits, labels, reduction="none")


def prm_loss(prm: Scorer, groups: Sequence[LabelledGroup], good_share: float | None = None) -> tuple[Tensor, Metrics]:
    """Summed over the candidates. Given the share of good labels, both kinds weigh the same."""
    logits = prm(groups)
    labels = logits.new_tensor([label for group in groups for label in group.labels])
    weights = 1 if good_share is None else balancing_weights(labels, good_share)
    return (weights * label_loss(logits, labels)).sum(), {}


def balancing_weights(labels: Tensor, good_share: float) -> Tensor:
    """Gives good and bad labels half the total weight each, and leaves the mean weight at 1. [C] -> [C]."""
    return torch.where(labels >= GOOD, 0.5 / good_share, 0.5 / (1 - good_share))


def fit_calibration(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """Platt scaling: the scale above 0, and the shift, that make logits' sigmoids probabilities. [C], [C]."""
    good = float(labels.sum())
    bad = len(labels) - good
    # Platt's targets stop short of 0 and 1, or a split that the PRM gets all right would send the scale to infinity.
    targets = (labels * (good + 1) / (good + 2) + (1 - labels) / (bad + 2)).double()
    line = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([line], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        mean = label_loss(logits.double() * line[0].exp() + line[1], targets).mean()
        mean.backward()
        return mean

    optimizer.step(loss)
    return math.exp(line[0].item()), line[1].item()
