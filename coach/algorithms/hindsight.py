"""What SSMA makes of a PRM's reviews of executed steps. Shapes: B screens, N candidates per screen."""

from collections.abc import Sequence

import torch
from torch import Tensor

from coach.cluster.sharing import SharedRewards
from rollout.types import Episode, Group, steps_of


def objections(verdicts: Tensor, ran: Tensor, valid: Tensor) -> Tensor:
    """How far each verdict falls short of the best, for the candidates with the action that `ran`. Never above 0.

    Rivals have no verdict, so approval must add nothing, and neither does a failure (NaN). An invalid reply gets the
    worst of all, which keeps it last. [B], [B, N], [B, N] -> [B, N].
    """
    if ran.shape != valid.shape or verdicts.shape != ran.shape[:1]:
        raise ValueError(f"need [B] and [B, N] twice, got {verdicts.shape}, {ran.shape}, {valid.shape}")
    shortfalls = (verdicts - verdicts.nan_to_num().max()).nan_to_num()
    return torch.where(valid, shortfalls[:, None] * ran, shortfalls.min())


def objections_to(prm: SharedRewards, episodes: Sequence[Episode], groups: Sequence[Group]) -> Tensor:
    """There is one group for each step of the episodes. Its candidates may have been drawn since. -> [B, N]."""
    pairs = zip(steps_of(episodes), groups, strict=True)
    ran = [[candidate.action == step.chosen.action for candidate in group.candidates] for step, group in pairs]
    valid = [[candidate.action is not None for candidate in group.candidates] for group in groups]
    return objections(torch.tensor(prm.review(episodes)), torch.tensor(ran), torch.tensor(valid))
