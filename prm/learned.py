"""A PRM on the policy's backbone. It reads the screenshot, instruction, history and candidate, and nothing else."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rollout.model.scorer import Scorer
from rollout.types import Candidate, Group, State


class LearnedPRM:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def score(self, state: State, candidates: Sequence[Candidate]) -> Sequence[float]:
        return self.score_batch([Group(state, tuple(candidates))])[0]

    def score_batch(self, groups: Sequence[Group]) -> list[list[float]]:
        return [logits.sigmoid().tolist() for logits in self.scorer.score(groups)]


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy against labels in {0, 1}. [C], [C] -> [C]."""
    return binary_cross_entropy_with_logits(logits, labels, reduction="none")
