"""The actor's update. It takes groups, whether collected or freshly sampled.

Where the sampler was another policy μ, PPO's clip measures its ratio from μ. Mirror descent would undo the last update
that way. It starts from the policy as each batch finds it, and weights each token by `min(π / μ, importance_cap)`.
Per-token weights are biased, but their variance does not grow with reply length. With several epochs, a separate pass
gives the old policy, and both losses use such weights.

Keeping the logits and the residual stream in float32 only halves bfloat16's gap to the sampler.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from coach.agent.agent import Agent
from coach.algorithms.frozen import FrozenRoles, LogProbs, reply_log_probs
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
    """A distinct candidate: computed once, but weighted by how often it was drawn. Its tensors are [T], on the CPU."""

    tokens: Tokens
    share: float
    advantage: float
    old_log_probs: Tensor | None  # where the update starts from. None is wherever the loss finds the policy
    sampled_log_probs: Tensor | None  # if it came from an earlier policy or a server, which weights make up for
    reference_log_probs: Tensor | None


@dataclass(frozen=True)
class ActorItem:
    state: State
    replies: tuple[ActorReply, ...]

    @property
    def reply_length(self) -> int:
        return sum(len(reply.tokens) for reply in self.replies)


def actor_items(
    groups: Sequence[Group],
    advantages: Tensor,
    olds: Sequence[LogProbs] = (),
    anchors: Sequence[LogProbs] = (),
    off_policy: bool = False,
) -> list[ActorItem]:
    """`advantages` is [B, N]. `olds` and `anchors` are the old and the reference policy's, if they are given."""
    items = []
    for row, (group, gains) in enumerate(zip(groups, advantages.tolist(), strict=True)):
        drawn, replies = [candidate.tokens for candidate in group.candidates], []
        old, anchor, sampled = olds[row] if olds else {}, anchors[row] if anchors else {}, _sampled(group)
        for tokens in dict.fromkeys(drawn):
            own = [gain for gain, each in zip(gains, drawn, strict=True) if each == tokens]
            known = old.get(tokens), sampled[tokens] if off_policy else None, anchor.get(tokens)
            replies.append(ActorReply(tokens, len(own) / len(drawn), sum(own) / len(own), *known))
        items.append(ActorItem(group.state, tuple(replies)))
    return items


def actor_loss(
    policy: Policy,
    recipe: ActorConfig,
    items: Sequence[ActorItem],
    mirror_step: float = 0,
    gaps: list[Tensor] | None = None,
) -> tuple[Tensor, Metrics]:
    """Each candidate's loss, averaged over its screen's: mirror descent's, or PPO's summed over its tokens.

    How far each token's log-probability is from the sampler's goes into `gaps`.
    """
    replies = [reply for item in items for reply in item.replies]
    prompts = policy.backbone.prompts([item.state for item in items])
    scores = policy(prompts, [[reply.tokens for reply in item.replies] for item in items])

    def pad(rows: Sequence[Tensor | None]) -> Tensor | None:
        known = [row for row in rows if row is not None]
        return pad_sequence(known, batch_first=True).to(scores.mask.device) if known else None

    old, reference = pad([r.old_log_probs for r in replies]), pad([r.reference_log_probs for r in replies])
    old, importance = scores.log_probs.detach() if old is None else old, scores.mask.float()
    if (sampled := pad([reply.sampled_log_probs for reply in replies])) is not None:
        importance = importance * truncated_importance(old, sampled, recipe.importance_cap)
        if gaps is not None:
            gaps.append((scores.log_probs.detach() - sampled)[scores.mask].cpu())
    advantages, shares = old.new_tensor([(reply.advantage, reply.share) for reply in replies]).T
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
    agent: Agent,
    frozen: FrozenRoles,
    groups: Sequence[Group],
    advantages: Tensor,
    recipe: Recipe,
    clips: bool = True,
    screens: int = 0,
) -> list[ActorItem]:
    """The old policy costs a pass only for several epochs on off-policy candidates, or for unsampled ones.

    `screens` counts the whole update's, if these groups are only a part.
    """
    off_policy = not recipe.collection.lockstep or recipe.sglang.used or recipe.needs.old_actions
    once = recipe.actor.epochs == 1
    sampled = all(len(c.log_probs) == len(c.tokens) for group in groups for c in group.candidates)

    def replies(rows: list[int]) -> list[tuple[ActorReply, ...]]:
        own = [groups[row] for row in rows]
        if once and ((screens or len(groups)) <= recipe.actor.batch or (off_policy and not clips)):
            olds = []  # anchored at a stale sampler, mirror descent would undo the last update
        elif sampled and (once or not off_policy):
            olds = list(map(_sampled, own))
        else:
            olds = reply_log_probs(agent.policy, own)
        items = actor_items(own, advantages[rows], olds, frozen.anchors(own), off_policy and sampled)
        return [item.replies for item in items]

    with agent.gathered("actor"):
        return list(map(ActorItem, [group.state for group in groups], agent.sharing.at_home(replies, groups)))


def update_actor(
    agent: Agent,
    frozen: FrozenRoles,
    groups: Sequence[Group],
    advantages: Tensor,
    recipe: Recipe,
    seed: int,
    mirror_step: float = 0,
) -> Metrics:
    items = prepare_actor(agent, frozen, groups, advantages, recipe, clips=not mirror_step)
    loss = ActorLoss(agent, recipe.actor, mirror_step)
    return agent.learners["actor"].fit(items, loss, seed) | loss.gap_metrics()


class ActorLoss:
    """Of one update. It measures the gap to the sampler on the first batch, since later ones have also learnt."""

    def __init__(self, agent: Agent, recipe: ActorConfig, mirror_step: float) -> None:
        self.agent, self.recipe, self.mirror_step = agent, recipe, mirror_step
        self._gaps, self._updates = list[Tensor](), agent.learners["actor"].updates

    def __call__(self, items: Sequence[ActorItem]) -> tuple[Tensor, Metrics]:
        first = self.agent.learners["actor"].updates == self._updates
        return actor_loss(self.agent.policy, self.recipe, items, self.mirror_step, self._gaps if first else None)

    def gap_metrics(self) -> Metrics:
        if not (found := list(chain(*self.agent.ranks.gather(self._gaps)))):
            return {}
        gaps, cap = torch.cat(found), self.recipe.importance_cap
        weights = gaps.exp().clamp(max=cap)
        return {
            "actor/importance_error": float((weights - 1).abs().mean()),
            "actor/importance_capped": float((weights >= cap).float().mean()),
            "actor/sampler_gap": float(gaps.abs().max()),
        }


def _sampled(group: Group) -> LogProbs:
    return {candidate.tokens: torch.tensor(candidate.log_probs) for candidate in group.candidates}
