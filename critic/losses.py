"""The critic's loss, and how well it fits."""

import torch
from torch import Tensor


def clipped_value_loss(q: Tensor, old_q: Tensor, target: Tensor, clip: float) -> Tensor:
    """Half the squared error, with no credit for moving further than `clip` from old_q. All [B] -> [B]."""
    if not q.shape == old_q.shape == target.shape:
        raise ValueError(f"shapes differ: {tuple(q.shape)}, {tuple(old_q.shape)}, {tuple(target.shape)}")
    clipped = q.clamp(old_q - clip, old_q + clip)
    return 0.5 * torch.maximum((q - target) ** 2, (clipped - target) ** 2)


def explained_variance(q: Tensor, target: Tensor) -> float:
    """1 for a perfect fit, 0 for one no better than a constant, and NaN if the targets are all equal. [B], [B]."""
    spread = float(target.var(correction=0))
    return 1 - float((target - q).var(correction=0)) / spread if spread > 0 else float("nan")
