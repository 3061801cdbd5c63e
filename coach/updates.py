"""The actor's and the critic's updates. They take groups, whether collected or freshly sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from coach.engine import Learner, Metrics
from coach.objectives import clipped_policy_loss, kl_estimate
from coach.schema import Actor
from critic.losses import clipped_value_loss
from rollout.model.packing import Tokens
from rollout.model.policy import Policy
from rollout.model.scorer import Scorer
from rollout.types import Group, State


@dataclass(frozen=True)
class Reply:
    """A distinct candidate: computed once, but weighted by how often it was drawn."""

    tokens: Tokens
    share: float
    advantage: float
    old_log_probs: Tensor  # [T], the trainer's own before this update
    reference_log_probs: Tensor  # [T]


@dataclass(frozen=True)
class ActorItem:
    state: State
    replies: tuple[Reply, ...]


@dataclass(frozen=True)
class CriticItem:
    group: Group
    targets: Sequence[float]  # one per candidate
    old_q: Sequence[float]


@torch.no_grad()
def actor_items(policy: Policy, reference: Policy, groups: Sequence[Group], advantages: Tensor) -> list[ActorItem]:
    """`advantages` is [B, N]."""
    items = []
    for start in range(0, len(groups), policy.micro_batch):
        part = slice(start, start + policy.micro_batch)
        drawn = [[candidate.tokens for candidate in group.candidates] for group in groups[part]]
        distinct = [list(dict.fromkeys(replies)) for replies in drawn]
        prompts = policy.backbone.prompts([group.state for group in groups[part]])
        old = policy(prompts, distinct).log_probs
        rows = zip(old, reference(prompts, distinct).log_probs, strict=True)
        for group, replies, unique, gains in zip(groups[part], drawn, distinct, advantages[part].tolist(), strict=True):
            weighted = (
                Reply(
                    t, replies.count(t) / len(replies), gains[replies.index(t)], *(row[: len(t)] for row in next(rows))
                )
                for t in unique
            )
            items.append(ActorItem(group.state, tuple(weighted)))
    return items


def actor_loss(policy: Policy, recipe: Actor, items: Sequence[ActorItem]) -> tuple[Tensor, Metrics]:
    """Token losses are summed per candidate and averaged over a screen's candidates."""
    replies = [reply for item in items for reply in item.replies]
    prompts = policy.backbone.prompts([item.state for item in items])
    scores = policy(prompts, [[reply.tokens for reply in item.replies] for item in items])
    pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
    old, reference = pad([r.old_log_probs for r in replies]), pad([r.reference_log_probs for r in replies])
    advantages = scores.log_probs.new_tensor([reply.advantage for reply in replies])
    weights = scores.mask * scores.log_probs.new_tensor([reply.share for reply in replies])[:, None]

    token_loss, clipped = clipped_policy_loss(scores.log_probs, old, advantages, recipe.clip, recipe.dual_clip)
    kl = (kl_estimate(scores.log_probs, reference) * weights).sum()
    metrics = {
        "kl": kl.item(),
        "entropy": (scores.entropy * weights).sum().item(),
        "clip_fraction": (clipped * weights / scores.mask.sum(dim=1, keepdim=True)).sum().item(),
    }
    return (token_loss * weights).sum() + recipe.kl * kl, metrics


def critic_loss(critic: Scorer, clip: float, items: Sequence[CriticItem]) -> tuple[Tensor, Metrics]:
    q = critic([item.group for item in items])
    targets = q.new_tensor([target for item in items for target in item.targets])
    old_q = q.new_tensor([value for item in items for value in item.old_q])
    return clipped_value_loss(q, old_q, targets, clip).sum(), {}


def update_actor(
    learner: Learner,
    policy: Policy,
    reference: Policy,
    groups: Sequence[Group],
    advantages: Tensor,
    recipe: Actor,
    seed: int,
) -> Metrics:
    return learner.fit(actor_items(policy, reference, groups, advantages), partial(actor_loss, policy, recipe), seed)
