"""The starting policy reads each reply once, for the probes and for every penalty on leaving it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor

from rollout.model.packing import Tokens
from rollout.model.policy import Policy
from rollout.model.sketching import Sketcher, standard_scale
from rollout.types import Group

REMEMBERED = 32_768  # replies
SCALE_SCREENS = 16


class Reading(NamedTuple):
    log_probs: Tensor  # [T], on the CPU
    sketch: Tensor  # [WIDTH], on the CPU, and in float16 as checkpoints keep it


class Reader:
    def __init__(self, reference: Policy) -> None:
        self.reference = reference
        self.sketcher: Sketcher | None = None  # until there are screens to take its scale from
        self._known: LRUCache[tuple[int, Tokens], Reading] = LRUCache(REMEMBERED)

    def measure_scale(self, groups: Sequence[Group]) -> Tensor:
        """From a few screens' first replies, so that it does not depend on micro-batches or ranks."""
        few = [Group(group.state, group.candidates[:1]) for group in groups[:: -(-len(groups) // SCALE_SCREENS)]]
        return standard_scale(torch.cat([hidden.cpu() for *_, hidden, _ in self._read(few, list(map(self._own, few)))]))

    def use_scale(self, scale: Tensor | None) -> None:
        self.sketcher = None if scale is None else Sketcher(scale, self.reference.network.device)
        self.forget()

    def forget(self) -> None:
        """The last bits of a reading depend on its batch, so a resumed run would not match one that kept any."""
        self._known.clear()

    def __call__(self, groups: Sequence[Group]) -> list[list[Reading]]:
        """One for each candidate."""
        assert self.sketcher
        # A key holds no screenshot. Equal states may follow other screens.
        keys = [hash((group.state, group.state.earlier_screens, group.state.earlier_elements)) for group in groups]
        replies = list(map(self._own, groups))
        found = {(key, r): self._known.get((key, r)) for key, own in zip(keys, replies, strict=True) for r in own}
        new = [[r for r in dict.fromkeys(own) if not found[key, r]] for key, own in zip(keys, replies, strict=True)]
        for row, reply, hidden, scores in self._read(groups, new):
            sketch = self.sketcher(hidden, torch.tensor(reply, device=hidden.device), scores[:, 1])
            reading = Reading(scores[:, 0].cpu().clone(), sketch.half().cpu())
            found[keys[row], reply] = self._known[keys[row], reply] = reading
        return [[each for r in own if (each := found[key, r])] for key, own in zip(keys, replies, strict=True)]

    def sketches(self, groups: Sequence[Group]) -> list[Tensor]:
        """[candidates, WIDTH] for each group."""
        return [torch.stack([reading.sketch for reading in own]).float() for own in self(groups)]

    def _own(self, group: Group) -> list[Tokens]:
        return list(map(self.reference.backbone.reply_tokens, group.candidates))

    def _read(
        self, groups: Sequence[Group], replies: Sequence[Sequence[Tokens]]
    ) -> Iterator[tuple[int, Tokens, Tensor, Tensor]]:
        policy, wanted = self.reference, [row for row, own in enumerate(replies) if own]
        states, lengths = [groups[row].state for row in wanted], [sum(map(len, replies[row])) for row in wanted]
        for places in policy.backbone.passes(states, lengths, policy.micro_batch):
            rows = [wanted[place] for place in places]
            read = policy.read(policy.backbone.prompts([groups[row].state for row in rows]), [replies[r] for r in rows])
            names = [(row, reply) for row in rows for reply in replies[row]]
            yield from ((*name, *own) for name, own in zip(names, read, strict=True))
