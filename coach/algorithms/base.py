"""What an algorithm must provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from coach.engine import Metrics
from coach.scores import StepScores
from rollout.pool import Turn
from rollout.types import Candidate, Episode


@dataclass(frozen=True)
class Update:
    metrics: Metrics
    scores: Sequence[StepScores] = ()  # for each step of the episodes, in order, if candidates were scored
    fresh_candidates: int = 0  # how many were sampled outside collection


class Algorithm(Protocol):
    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        """Candidates for each waiting screen. The first is executed."""

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        """Learns from the iteration's episodes, none of which is faulted."""


def prm_metrics(rewards: Tensor) -> Metrics:
    return {"prm/mean": float(rewards.nanmean()), "prm/unscored": int(rewards.isnan().sum())}
