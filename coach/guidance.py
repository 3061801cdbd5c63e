"""CGL's maths. Shapes: B steps, G samples per step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def needs_guidance(rewards: Tensor, full: float) -> Tensor:
    """Error-aware routing: whether no sample of a step earned the full reward. [B, G] -> [B]."""
    if rewards.ndim != 2:
        raise ValueError(f"rewards must be [B, G], got {tuple(rewards.shape)}")
    return rewards.amax(dim=1) < full


def guidance_weight(update: int, entropy: float, warmup: int, full_entropy: float, slope: float) -> float:
    """Lambda for this update, counted from 1: a straight rise, and then min(1, exp(slope * (H - full_entropy)))."""
    return update / warmup if update <= warmup else math.exp(min(0.0, slope * (entropy - full_entropy)))


def conflict(guidance: Sequence[Tensor], anchor: Sequence[Tensor]) -> float:
    """Gradient surgery: `guidance` less this times `anchor` no longer opposes it. Each is one vector, in parts."""
    if [part.shape for part in guidance] != [part.shape for part in anchor]:
        raise ValueError("the two gradients' shapes differ")
    dot = float(torch.stack([(g * a).sum().double() for g, a in zip(guidance, anchor, strict=True)]).sum())
    length = float(torch.stack([a.square().sum().double() for a in anchor]).sum())
    return dot / length if dot < 0 and length else 0.0
