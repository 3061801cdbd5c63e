"""The roles that learn nothing from an iteration: the reference and a learned PRM.

They read a screen together, and when the critic does, so that one pass over its prompt serves them all.

Some roles still read the prompt themselves: a fully tuned one, one that was trained so, PPO's value, and a reference
that has an adapter. `critic.reply_only=false` adds a learned PRM and the paper's critic to them. A reply-only actor
takes a pass of its own with several ranks or epochs, ZeRO, `scale_advantages`, `baseline=batch` or `returns=paper`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from coach.agent.reading import Reader
from prm.scoring import RewardSource
from rollout.model.packing import Tokens
from rollout.model.policy import Policy
from rollout.types import Group, State

LogProbs = dict[Tokens, Tensor]  # of a screen's distinct replies, on the CPU


@torch.no_grad()
def reply_log_probs(policy: Policy, groups: Sequence[Group]) -> list[LogProbs]:
    states, found = [group.state for group in groups], [LogProbs() for _ in groups]
    replies = [list(dict.fromkeys(candidate.tokens for candidate in group.candidates)) for group in groups]
    for rows in policy.backbone.passes(states, [group.reply_length for group in groups], policy.micro_batch):
        scores = policy(policy.backbone.prompts([states[row] for row in rows]), [replies[row] for row in rows])
        places = [(row, tokens) for row in rows for tokens in replies[row]]
        for (row, tokens), own in zip(places, scores.log_probs.cpu(), strict=True):
            found[row][tokens] = own[: len(tokens)].clone()
    return found


@dataclass
class FrozenRoles:
    reference: Policy | None = None
    prm: RewardSource | None = None  # it remembers its own rewards
    reader: Reader | None = None  # and so does the probes' reference, which then serves the penalty too
    # By the identity of a state, since equal ones may follow other screenshots. Keeping it keeps that its own.
    _anchors: dict[int, tuple[State, LogProbs]] = field(default_factory=dict)

    def read(self, groups: Sequence[Group]) -> None:
        if self.prm:
            self.prm.read_ahead(groups)
        if self.reference and self.reference.network.shares_prompts and not self.reader:
            for group, own in zip(groups, reply_log_probs(self.reference, groups), strict=True):
                self._anchors[id(group.state)] = group.state, own

    def anchors(self, groups: Sequence[Group]) -> list[LogProbs]:
        """The reference's log-probabilities, or none if there is no reference."""
        if self.reference and self.reader:
            pairs = zip(groups, self.reader(groups), strict=True)
            return [{c.tokens: r.log_probs for c, r in zip(g.candidates, own, strict=True)} for g, own in pairs]
        found = [self._anchors.get(id(group.state), (None, {}))[1] for group in groups]
        if self.reference:
            rows = [
                row for row, group in enumerate(groups) if any(c.tokens not in found[row] for c in group.candidates)
            ]
            for row, own in zip(rows, reply_log_probs(self.reference, [groups[row] for row in rows]), strict=True):
                found[row] = own
        return found
