"""The actor's update. It takes groups, whether collected or freshly sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from coach.agent.agent import Agent
from coach.algorithms.objectives import (
    clipped_policy_loss,
    kl_estimate,
    mirror_loss,
    mirror_targets,
    squared_log_ratio,
    truncated_importance,
)
from coach.config.models import ActorConfig
from coach.config.schema import Recipe
from rollout.model.packing import Tokens
from rollout.model.policy import Policy
from rollout.types import Group, Metrics, State


@dataclass(frozen=True)
class ActorReply:
    """A distinct candidate: computed once, but weighted by how often it was drawn. Its tensors are on the CPU."""

    tokens: Tokens
    share: float
    advantage: float
    old_log_probs: Tensor | None  # [T], the trainer's own before this update. None if the update will give them
    reference_log_probs: Tensor | None  # [T]
    importance: Tensor  # [T], which makes up for having been sampled by an earlier policy, or by a server
    gap: float = 0.0  # the largest difference between the sampler's and the trainer's log-probabilities


@dataclass(frozen=True)
class ActorItem:
    state: State
    replies: tuple[ActorReply, ...]

    @property
    def reply_length(self) -> int:
        return sum(len(reply.tokens) for reply in self.replies)


@torch.no_grad()
def actor_items(
    policy: Policy | None,
    reference: Policy | None,
    groups: Sequence[Group],
    advantages: Tensor,
    importance_cap: float | None = None,
) -> list[ActorItem]:
    """`advantages` is [B, N]. Without a cap, the candidates are taken to come from this very policy.

    Leave `policy` out only if its weights will not change before the loss has seen every item.
    """
    distinct = [{candidate.tokens: candidate for candidate in group.candidates} for group in groups]
    states, scored = [group.state for group in groups], list(map(list, distinct))
    olds, anchors = _log_probs(policy, states, scored), _log_probs(reference, states, scored)
    items = []
    for row, (group, gains) in enumerate(zip(groups, advantages.tolist(), strict=True)):
        drawn, replies = [candidate.tokens for candidate in group.candidates], []
        for tokens, candidate in distinct[row].items():
            old, anchor = olds.get((row, tokens)), anchors.get((row, tokens))
            importance, gap = torch.ones(len(tokens)), 0.0
            if importance_cap and old is not None:
                sampled = old.new_tensor(candidate.log_probs)
                importance, gap = truncated_importance(old, sampled, importance_cap), float((old - sampled).abs().max())
            own = [gain for gain, each in zip(gains, drawn, strict=True) if each == tokens]
            replies.append(ActorReply(tokens, len(own) / len(drawn), sum(own) / len(own), old, anchor, importance, gap))
        items.append(ActorItem(group.state, tuple(replies)))
    return items


def _log_probs(
    policy: Policy | None, states: Sequence[State], replies: Sequence[Sequence[Tokens]]
) -> dict[tuple[int, Tokens], Tensor]:
    """By the state's index and the reply, on the CPU."""
    if policy is None:
        return {}
    found: dict[tuple[int, Tokens], Tensor] = {}
    for rows in policy.backbone.passes(states, [sum(map(len, own)) for own in replies], policy.micro_batch):
        scores = policy(policy.backbone.prompts([states[row] for row in rows]), [replies[row] for row in rows])
        keys = [(row, tokens) for row in rows for tokens in replies[row]]
        found |= {key: own[: len(key[1])].clone() for key, own in zip(keys, scores.log_probs.cpu(), strict=True)}
    return found


def actor_loss(
    policy: Policy, recipe: ActorConfig, items: Sequence[ActorItem], mirror_step: float = 0
) -> tuple[Tensor, Metrics]:
    """Each candidate's loss, averaged over its screen's: mirror descent's, or PPO's summed over its tokens."""
    replies = [reply for item in items for reply in item.replies]
    prompts = policy.backbone.prompts([item.state for item in items])
    scores = policy(prompts, [[reply.tokens for reply in item.replies] for item in items])

    def pad(rows: Sequence[Tensor | None]) -> Tensor | None:
        known = [row for row in rows if row is not None]
        return pad_sequence(known, batch_first=True).to(scores.mask.device) if known else None

    old, reference = pad([r.old_log_probs for r in replies]), pad([r.reference_log_probs for r in replies])
    old = scores.log_probs.detach() if old is None else old
    advantages, shares = old.new_tensor([(reply.advantage, reply.share) for reply in replies]).T
    importance = pad_sequence([reply.importance for reply in replies], batch_first=True).to(old.device)
    weights = shares[:, None] * importance

    metrics = {"entropy": (scores.entropy * weights).sum().item()}
    if mirror_step:
        sizes = [len(item.replies) for item in items]
        screens = zip(advantages.split(sizes), shares.split(sizes), strict=True)
        targets = torch.cat([mirror_targets(*screen, mirror_step) for screen in screens])
        log_ratios = ((scores.log_probs - old) * importance).sum(dim=1)
        loss = (mirror_loss(log_ratios, targets, mirror_step) * shares).sum()
    else:
        token_loss, clipped = clipped_policy_loss(scores.log_probs, old, advantages, recipe.clip, recipe.dual_clip)
        loss = (token_loss * weights).sum()
        metrics["clip_fraction"] = (clipped * weights / scores.mask.sum(dim=1, keepdim=True)).sum().item()
    if reference is None:
        return loss, metrics
    kl = (kl_estimate(scores.log_probs, reference) * weights).sum()
    penalty = kl if recipe.kl_form == "k3" else (squared_log_ratio(scores.log_probs, reference) * weights).sum()
    return loss + recipe.kl * penalty, {"kl": kl.item()} | metrics


def prepare_actor(
    agent: Agent, reference: Policy | None, groups: Sequence[Group], advantages: Tensor, recipe: Recipe
) -> list[ActorItem]:
    cap = _importance_cap(recipe)
    # In a single on-policy step, the training pass's own log-probabilities are the old ones.
    one_step = not cap and recipe.actor.epochs == 1 and len(groups) <= recipe.actor.batch
    before, anchor = None if one_step else agent.policy, reference if recipe.actor.kl else None

    def replies(rows: list[int]) -> list[tuple[ActorReply, ...]]:
        own = actor_items(before, anchor, [groups[row] for row in rows], advantages[rows], cap)
        return [item.replies for item in own]

    with agent.gathered("actor"):
        return list(map(ActorItem, [group.state for group in groups], agent.sharing.spread(replies, groups)))


def update_actor(
    agent: Agent,
    reference: Policy | None,
    groups: Sequence[Group],
    advantages: Tensor,
    recipe: Recipe,
    seed: int,
    mirror_step: float = 0,
) -> Metrics:
    items = prepare_actor(agent, reference, groups, advantages, recipe)
    loss = partial(actor_loss, agent.policy, recipe.actor, mirror_step=mirror_step)
    metrics = agent.learners["actor"].fit(items, loss, seed)
    if cap := _importance_cap(recipe):
        weights = torch.cat([reply.importance for item in items for reply in item.replies])
        metrics["actor/importance_error"] = float((weights - 1).abs().mean())
        metrics["actor/importance_capped"] = float((weights >= cap).float().mean())
        metrics["actor/sampler_gap"] = max(reply.gap for item in items for reply in item.replies)
    return metrics


def _importance_cap(recipe: Recipe) -> float | None:
    return None if recipe.collection.lockstep and not recipe.sglang.used else recipe.actor.importance_cap
