"""The maths of the actor's update. Shapes: B screens, N candidates per screen, C replies, T tokens."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

_LOG_RATIO_LIMIT = 20.0  # keeps exp() finite
_MIRROR_LIMIT = 1.5  # of a reply's tilt, so that one lucky episode cannot settle a screen
_SHORT_EPISODE, _MOST_GAIN = 8, 6  # fitted to the built-in phone's tasks of about 8 and 20 steps


def candidate_scores(
    q: Tensor, rewards: Tensor, valid: Tensor, prm_weight: float, invalid_score: float, floor: float = 0.0
) -> Tensor:
    """Q plus the weighted PRM reward, and a constant below every such score for an invalid reply. All [B, N].

    No return is below `floor`, so Q is held to it, and `invalid_score` counts from it.
    A screen with an unscored (NaN) reward is ranked by Q alone, so a PRM failure punishes no candidate.
    """
    if not q.shape == rewards.shape == valid.shape:
        raise ValueError(f"shapes differ: {tuple(q.shape)}, {tuple(rewards.shape)}, {tuple(valid.shape)}")
    rewards = rewards.masked_fill(rewards.isnan().any(dim=1, keepdim=True), 0)
    return torch.where(valid, q.clamp(min=floor) + prm_weight * rewards, floor + invalid_score)


def shrink(q: Tensor, trust: float) -> Tensor:
    """Keeps this share of each Q's distance from its screen's mean, or the batch's if N = 1. [B, N] -> [B, N]."""
    mean = q.mean(dim=1, keepdim=True) if q.shape[1] > 1 else q.mean()
    return mean + trust * (q - mean)


def objections(verdicts: Tensor, ran: Tensor, valid: Tensor) -> Tensor:
    """How far each verdict falls short of the best, for the candidates with the action that `ran`. Never above 0.

    Rivals have no verdict, so approval must add nothing, and neither does a failure (NaN). An invalid reply gets the
    worst of all, which keeps it last. [B], [B, N], [B, N] -> [B, N].
    """
    if ran.shape != valid.shape or verdicts.shape != ran.shape[:1]:
        raise ValueError(f"need [B] and [B, N] twice, got {verdicts.shape}, {ran.shape}, {valid.shape}")
    shortfalls = (verdicts - verdicts.nan_to_num().max()).nan_to_num()
    return torch.where(valid, shortfalls[:, None] * ran, shortfalls.min())


def leave_one_out(scores: Tensor) -> Tensor:
    """ACLOO: each score minus the mean of the others on its screen. N = 1 has no baseline. [B, N] -> [B, N]."""
    if scores.ndim != 2:
        raise ValueError(f"scores must be [B, N], got {tuple(scores.shape)}")
    if scores.shape[1] == 1:
        return scores.detach()
    # Summing differences gives exactly 0 where all scores are equal.
    return (scores[:, :, None] - scores[:, None, :]).sum(dim=2).detach() / (scores.shape[1] - 1)


def add_residuals(advantages: Tensor, residuals: Tensor) -> Tensor:
    """Adds N times its return less its Q to the first, executed candidate. [B, N], [B] -> [B, N].

    In expectation this cancels the critic's error, so the mean over candidates is the true policy gradient.
    """
    if advantages.ndim != 2 or residuals.shape != advantages.shape[:1]:
        raise ValueError(f"need [B, N] and [B], got {tuple(advantages.shape)}, {tuple(residuals.shape)}")
    first = advantages[:, :1] + advantages.shape[1] * residuals[:, None]
    return torch.cat([first, advantages[:, 1:]], dim=1).detach()


def score_gain(episode_length: float) -> float:
    """How much more the scores count than a real return, which says less of each step the more steps share it.

    At 1 the residual cancels the critic's error in full.
    """
    return min(max((episode_length / _SHORT_EPISODE) ** 2, 1), _MOST_GAIN)


def rank_invalid_last(advantages: Tensor, valid: Tensor) -> Tensor:
    """Holds an invalid reply's advantage to the lowest on its screen, and to 0. [B, N], [B, N] -> [B, N]."""
    if advantages.ndim != 2 or advantages.shape != valid.shape:
        raise ValueError(f"need [B, N] twice, got {tuple(advantages.shape)}, {tuple(valid.shape)}")
    return torch.where(valid, advantages, advantages.amin(dim=1, keepdim=True).clamp(max=0))


def centre(values: Tensor) -> Tensor:
    """Each value minus the mean of the whole batch. An unknown (NaN) value becomes 0."""
    return (values - values.nanmean()).nan_to_num().detach()


def group_relative(outcomes: Tensor, groups: Tensor, epsilon: float = 1e-6) -> Tensor:
    """GRPO: each of E outcomes, standardised among those with its group number. [E], [E] -> [E]."""
    if outcomes.ndim != 1 or outcomes.shape != groups.shape:
        raise ValueError(f"need [E] twice, got {tuple(outcomes.shape)}, {tuple(groups.shape)}")
    sizes = groups.bincount()
    deviations = outcomes - (groups.bincount(outcomes) / sizes)[groups]
    return deviations / ((groups.bincount(deviations.square()) / sizes)[groups].sqrt() + epsilon)


def scale_to_unit(advantages: Tensor, floor: float = 0.02) -> Tensor:
    """Divides by the root mean square of the whole batch. The floor keeps noise from being blown up."""
    return advantages / advantages.square().mean().sqrt().clamp(min=floor)


def clipped_policy_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float, dual_clip: float
) -> tuple[Tensor, Tensor]:
    """PPO's loss per token, and whether each token was clipped. [C, T], [C, T], [C] -> [C, T], [C, T]."""
    if log_probs.shape != old_log_probs.shape or advantages.shape != log_probs.shape[:1]:
        raise ValueError(f"need [C, T] twice and [C], got {log_probs.shape}, {old_log_probs.shape}, {advantages.shape}")
    ratio = (log_probs - old_log_probs).clamp(max=_LOG_RATIO_LIMIT).exp()
    bounded = torch.where(advantages[:, None] >= 0, ratio.clamp(max=1 + clip), ratio.clamp(1 - clip, dual_clip))
    return -bounded * advantages[:, None], (bounded != ratio) & (advantages[:, None] != 0)


def mirror_targets(advantages: Tensor, shares: Tensor, step: float) -> Tensor:
    """The log-ratios to the old policy that mirror descent asks of one screen's K distinct replies. [K], [K] -> [K].

    Each becomes exp(step * advantage) times as likely, and all are scaled so that their total stays as it was.
    """
    if advantages.ndim != 1 or advantages.shape != shares.shape:
        raise ValueError(f"need [K] twice, got {tuple(advantages.shape)}, {tuple(shares.shape)}")
    tilts = (step * advantages).clamp(-_MIRROR_LIMIT, _MIRROR_LIMIT)
    return tilts - (shares.log() + tilts).logsumexp(dim=0)


def mirror_loss(log_ratios: Tensor, targets: Tensor, step: float) -> Tensor:
    """For small advantages its first gradient is the policy gradient. [C], [C] -> [C].

    Unlike PPO's clip, it also pulls back a reply that the lessons of other screens have moved.
    """
    return huber_loss(log_ratios, targets, reduction="none") / step


def truncated_importance(log_probs: Tensor, sampler_log_probs: Tensor, cap: float) -> Tensor:
    """How much likelier each token is now than when it was sampled, up to `cap`. [T], [T] -> [T]."""
    if log_probs.shape != sampler_log_probs.shape:
        raise ValueError(f"shapes differ: {tuple(log_probs.shape)}, {tuple(sampler_log_probs.shape)}")
    return (log_probs - sampler_log_probs).exp().clamp(max=cap).detach()


def kl_estimate(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """Per sampled token, an estimate of KL(policy, reference) that is never negative. [C, T] twice -> [C, T]."""
    log_ratio = (reference_log_probs - log_probs).clamp(max=_LOG_RATIO_LIMIT)
    return log_ratio.exp() - log_ratio - 1


def squared_log_ratio(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """A penalty whose mean gradient over sampled tokens is that of KL(policy, reference). [C, T] twice -> [C, T].

    The gradient of `kl_estimate` is at most 1 for a token that has become likelier, however rare it was.
    """
    return 0.5 * (log_probs - reference_log_probs).square()
