"""The actor's and the critic's updates. They take groups, whether collected or freshly sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from coach.agent import Agent
from coach.engine import Learner, Metrics
from coach.objectives import clipped_policy_loss, kl_estimate, squared_log_ratio, truncated_importance
from coach.schema import Actor, Recipe
from critic.losses import clipped_value_loss, explained_variance
from rollout.model.packing import Tokens
from rollout.model.policy import Policy
from rollout.model.scorer import Scorer
from rollout.types import Group, State


@dataclass(frozen=True)
class Reply:
    """A distinct candidate: computed once, but weighted by how often it was drawn. Its tensors are on the CPU."""

    tokens: Tokens
    share: float
    advantage: float
    old_log_probs: Tensor  # [T], the trainer's own before this update
    reference_log_probs: Tensor  # [T]
    importance: Tensor  # [T], which makes up for having been sampled by an earlier policy, or by a server
    gap: float = 0.0  # the largest difference between the sampler's and the trainer's log-probabilities


@dataclass(frozen=True)
class ActorItem:
    state: State
    replies: tuple[Reply, ...]

    @property
    def reply_length(self) -> int:
        return sum(len(reply.tokens) for reply in self.replies)


@dataclass(frozen=True)
class CriticItem:
    group: Group
    targets: Sequence[float]  # one per candidate
    old_q: Sequence[float]

    @property
    def state(self) -> State:
        return self.group.state

    @property
    def reply_length(self) -> int:
        return self.group.reply_length


@torch.no_grad()
def actor_items(
    policy: Policy, reference: Policy, groups: Sequence[Group], advantages: Tensor, importance_cap: float | None = None
) -> list[ActorItem]:
    """`advantages` is [B, N]. Without a cap, the candidates are taken to come from this very policy."""
    items = []
    for start in range(0, len(groups), policy.micro_batch):
        part = slice(start, start + policy.micro_batch)
        distinct = [{candidate.tokens: candidate for candidate in group.candidates} for group in groups[part]]
        prompts, scored = policy.backbone.prompts([group.state for group in groups[part]]), list(map(list, distinct))
        rows = zip(policy(prompts, scored).log_probs.cpu(), reference(prompts, scored).log_probs.cpu(), strict=True)
        for group, unique, gains in zip(groups[part], distinct, advantages[part].tolist(), strict=True):
            drawn, replies = [candidate.tokens for candidate in group.candidates], []
            for tokens, candidate in unique.items():
                old, anchor = (row[: len(tokens)].clone() for row in next(rows))
                importance, gap = torch.ones_like(old), 0.0
                if importance_cap:
                    sampled = old.new_tensor(candidate.log_probs)
                    importance, gap = (
                        truncated_importance(old, sampled, importance_cap),
                        float((old - sampled).abs().max()),
                    )
                own = [gain for gain, each in zip(gains, drawn, strict=True) if each == tokens]
                replies.append(Reply(tokens, len(own) / len(drawn), sum(own) / len(own), old, anchor, importance, gap))
            items.append(ActorItem(group.state, tuple(replies)))
    return items


def actor_loss(policy: Policy, recipe: Actor, items: Sequence[ActorItem]) -> tuple[Tensor, Metrics]:
    """Token losses are summed per candidate and averaged over a screen's candidates."""
    replies = [reply for item in items for reply in item.replies]
    prompts = policy.backbone.prompts([item.state for item in items])
    scores = policy(prompts, [[reply.tokens for reply in item.replies] for item in items])

    def pad(rows: list[Tensor]) -> Tensor:
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(scores.mask.device)

    old, reference = pad([r.old_log_probs for r in replies]), pad([r.reference_log_probs for r in replies])
    advantages = scores.log_probs.new_tensor([reply.advantage for reply in replies])
    weights = scores.mask * scores.log_probs.new_tensor([reply.share for reply in replies])[:, None]
    weights = weights * pad([reply.importance for reply in replies])

    token_loss, clipped = clipped_policy_loss(scores.log_probs, old, advantages, recipe.clip, recipe.dual_clip)
    kl = (kl_estimate(scores.log_probs, reference) * weights).sum()
    pull = kl if recipe.kl_form == "k3" else (squared_log_ratio(scores.log_probs, reference) * weights).sum()
    metrics = {
        "kl": kl.item(),
        "entropy": (scores.entropy * weights).sum().item(),
        "clip_fraction": (clipped * weights / scores.mask.sum(dim=1, keepdim=True)).sum().item(),
    }
    return (token_loss * weights).sum() + recipe.kl * pull, metrics


def critic_loss(critic: Scorer, clip: float, items: Sequence[CriticItem]) -> tuple[Tensor, Metrics]:
    q = critic([item.group for item in items])
    targets = q.new_tensor([target for item in items for target in item.targets])
    old_q = q.new_tensor([value for item in items for value in item.old_q])
    return clipped_value_loss(q, old_q, targets, clip).sum(), {}


def update_critic(
    learner: Learner, critic: Scorer, groups: Sequence[Group], targets: Tensor, old_q: Tensor, clip: float, seed: int
) -> Metrics:
    """Each group has one candidate. `targets` and `old_q` are [B]."""
    known = targets.isfinite()  # an unscored step is left out, not counted as a bad one
    items = [CriticItem(groups[i], [float(targets[i])], [float(old_q[i])]) for i in known.nonzero()[:, 0].tolist()]
    metrics = {"critic/q_mean": float(old_q.mean())}
    if items:
        metrics["critic/explained_variance"] = explained_variance(old_q[known], targets[known])
    return metrics | learner.fit(items, partial(critic_loss, critic, clip), seed)


def update_actor(
    agent: Agent, reference: Policy, groups: Sequence[Group], advantages: Tensor, recipe: Recipe, seed: int
) -> Metrics:
    cap = None if recipe.collection.lockstep and not agent.servers else recipe.actor.importance_cap

    def replies(rows: list[int]) -> list[tuple[Reply, ...]]:
        own = actor_items(agent.policy, reference, [groups[row] for row in rows], advantages[rows], cap)
        return [item.replies for item in own]

    with agent.whole("actor"):
        items = list(map(ActorItem, [group.state for group in groups], agent.sharing.spread(replies, groups)))
    metrics = agent.learners["actor"].fit(items, partial(actor_loss, agent.policy, recipe.actor), seed)
    if cap:
        weights = torch.cat([reply.importance for item in items for reply in item.replies])
        metrics["actor/importance_error"] = float((weights - 1).abs().mean())
        metrics["actor/importance_capped"] = float((weights >= cap).float().mean())
        metrics["actor/sampler_gap"] = max(reply.gap for item in items for reply in item.replies)
    return metrics
