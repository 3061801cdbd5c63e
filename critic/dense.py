"""Two-channel returns for one episode of T steps: dense step rewards, and one terminal reward."""

import torch
from torch import Tensor


def gae(rewards: Tensor, values: Tensor, gamma: float, trace: float) -> Tensor:
    """Generalised advantage estimates. Nothing follows the last step. [T], [T] -> [T].

    A step with an unknown (NaN) reward is taken to have gone as the critic expected.
    """
    if rewards.ndim != 1 or rewards.shape != values.shape:
        raise ValueError(f"need [T] twice, got {tuple(rewards.shape)}, {tuple(values.shape)}")
    following = torch.cat([values[1:], values.new_zeros(1)])
    advantages = (rewards + gamma * following - values).nan_to_num().detach()
    for t in reversed(range(len(values) - 1)):
        advantages[t] += gamma * trace * advantages[t + 1]
    return advantages


def two_channel_gae(
    dense: Tensor, terminal: float, values: Tensor, dense_gamma: float, trace: float, rewards: Tensor | None = None
) -> Tensor:
    """The terminal channel is first, and undiscounted. It has the device's `rewards`. [T], [T, 2], [T] -> [T, 2]."""
    if values.shape != (len(dense), 2):
        raise ValueError(f"need [T] and [T, 2], got {tuple(dense.shape)}, {tuple(values.shape)}")
    earned = torch.zeros_like(dense) if rewards is None else rewards.clone()
    earned[-1] += terminal
    return torch.stack([gae(earned, values[:, 0], 1, trace), gae(dense, values[:, 1], dense_gamma, trace)], dim=1)
