"""Returns and advantages of one episode of T steps."""

import torch
from torch import Tensor


def outcome_returns(outcome: float, steps: int, gamma: float) -> Tensor:
    """The outcome, discounted from the last step. -> [T]."""
    return outcome * gamma ** torch.arange(steps - 1, -1, -1, dtype=torch.float32)


def discounted_sums(rewards: Tensor, gamma: float) -> Tensor:
    """The rewards from each step on. [T] -> [T]."""
    if rewards.ndim != 1:
        raise ValueError(f"rewards must be [T], got {tuple(rewards.shape)}")
    sums = rewards.tolist()
    for t in reversed(range(len(sums) - 1)):
        sums[t] += gamma * sums[t + 1]
    return rewards.new_tensor(sums)


def paper_returns(process_rewards: Tensor, outcome: float, gamma: float, weight: float) -> Tensor:
    """weight * the discounted sum of process rewards from each step on, plus the outcome. [T] -> [T]."""
    if process_rewards.ndim != 1:
        raise ValueError(f"process_rewards must be [T], got {tuple(process_rewards.shape)}")
    step = torch.arange(len(process_rewards))
    discounts = (gamma ** (step[None] - step[:, None]).clamp(min=0)).triu()
    return weight * discounts @ process_rewards + outcome


def bootstrapped_returns(
    values: Tensor, outcome: float, gamma: float, lam: float, rewards: Tensor | None = None
) -> Tensor:
    """The lambda-return of the outcome and any step rewards. `values` is each screen's. [T], [T] -> [T].

    GAE's lambda, `lam`, of 0 gives the one-step target, and 1 the discounted return. Nothing follows the last step.
    """
    rewards = torch.zeros_like(values) if rewards is None else rewards
    if values.ndim != 1 or rewards.shape != values.shape:
        raise ValueError(f"need [T] twice, got {tuple(values.shape)}, {tuple(rewards.shape)}")
    returns = rewards + outcome
    for t in reversed(range(len(values) - 1)):
        returns[t] = rewards[t] + gamma * ((1 - lam) * values[t + 1] + lam * returns[t + 1])
    return returns.detach()


def gae(rewards: Tensor, values: Tensor, gamma: float, lam: float) -> Tensor:
    """Generalised advantage estimates. Nothing follows the last step. [T], [T] -> [T].

    A step with an unknown (NaN) reward is taken to have gone as the critic expected.
    """
    if rewards.ndim != 1 or rewards.shape != values.shape:
        raise ValueError(f"need [T] twice, got {tuple(rewards.shape)}, {tuple(values.shape)}")
    following = torch.cat([values[1:], values.new_zeros(1)])
    advantages = (rewards + gamma * following - values).nan_to_num().detach()
    for t in reversed(range(len(values) - 1)):
        advantages[t] += gamma * lam * advantages[t + 1]
    return advantages


def two_channel_gae(
    dense: Tensor, terminal: float, values: Tensor, dense_gamma: float, lam: float, rewards: Tensor | None = None
) -> Tensor:
    """The terminal channel is first, and undiscounted. It has the device's `rewards`. [T], [T, 2], [T] -> [T, 2]."""
    if values.shape != (len(dense), 2):
        raise ValueError(f"need [T] and [T, 2], got {tuple(dense.shape)}, {tuple(values.shape)}")
    earned = torch.zeros_like(dense) if rewards is None else rewards.clone()
    earned[-1] += terminal
    return torch.stack([gae(earned, values[:, 0], 1, lam), gae(dense, values[:, 1], dense_gamma, lam)], dim=1)
