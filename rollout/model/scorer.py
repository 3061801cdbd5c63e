"""A network with a scalar head: one number per candidate. The critic and the learned PRM are both scorers."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import save_model
from torch import Tensor, nn
from torch.nn.functional import linear

from rollout.model.backbone import Backbone
from rollout.model.files import HEAD_FILE
from rollout.model.network import Network, Tuning
from rollout.model.packing import Prompt, Tokens, pack
from rollout.model.plain import each_reply
from rollout.model.weights import load_into
from rollout.types import Group


class Scorer(nn.Module):
    head_start = (0.5, 0.0)  # the spread of a new head's weights, and its bias

    def __init__(
        self,
        backbone: Backbone,
        role: str,
        tuning: Tuning,
        rank: int = 16,
        seed: int = 0,
        micro_batch: int = 32,
        fresh: bool = False,
        reply_only: bool = False,
    ) -> None:
        """Unless `fresh`, it starts from the weights that came with the model for this role, if any did."""
        super().__init__()
        self.saved = saved = None if fresh else backbone.source.saved.get(role)
        self.backbone, self.micro_batch = backbone, micro_batch
        self.network = Network(backbone, tuning, rank, seed, saved, reply_only)
        self.head = nn.Linear(self.network.output_layer.in_features, 1, device=self.network.device)
        spread, centre = self.head_start
        self.head.requires_grad_(tuning != "frozen").bias.data.fill_(centre)
        # Not zeros: such a head first aligns with the mean output, and then teaches the body to flatten all else.
        noise = torch.randn(self.head.weight.shape, generator=torch.Generator().manual_seed(seed))
        self.head.weight.data.copy_(spread * noise)
        if saved:
            load_into(self.head, saved / HEAD_FILE)

    def forward(self, groups: Sequence[Group]) -> Tensor:
        """One value per candidate of each group, in order. -> [candidates]."""
        hidden, index = self._distinct(groups)
        values = self._values(groups, hidden, index)
        return values.index_select(0, torch.tensor(index, device=values.device))

    def score(self, groups: Sequence[Group]) -> list[Tensor]:
        """Each group's values, on the CPU."""
        return self._in_passes(self, groups)

    def embed(self, groups: Sequence[Group]) -> list[Tensor]:
        """What the head reads of each group, on the CPU."""
        return self._in_passes(self._embed, groups)

    def save_head(self, folder: Path) -> None:
        save_model(self.head, str(folder / HEAD_FILE))

    def _values(self, groups: Sequence[Group], hidden: Tensor, index: list[int]) -> Tensor:
        return linear(hidden, self.head.weight.float(), self.head.bias.float())[:, 0]  # DeepSpeed casts the head

    def _embed(self, groups: Sequence[Group]) -> Tensor:
        hidden, index = self._distinct(groups)
        return hidden[index]

    def _distinct(self, groups: Sequence[Group]) -> tuple[Tensor, list[int]]:
        """The mean output over each distinct candidate's tokens, and every candidate's row in it.

        So equal candidates are computed once, and get the same value to the last bit.
        """
        replies = list(map(self._replies, groups))
        slots: dict[object, int] = {}
        index = [slots.setdefault((row, reply), len(slots)) for row, group in enumerate(replies) for reply in group]
        prompts = self.backbone.prompts([group.state for group in groups])
        hidden = self._mean_outputs(prompts, [list(dict.fromkeys(group)) for group in replies])
        # Scaled so that a step on the head moves the value by the same amount at any width.
        return hidden / hidden.shape[1] ** 0.5, index

    def _mean_outputs(self, prompts: Sequence[Prompt], replies: Sequence[Sequence[Tokens]]) -> Tensor:
        network = self.network
        if not self.backbone.own_layers:
            own = each_reply(network.through_transformers.outputs, prompts, replies, network.recomputes)
            return torch.stack([each.float().mean(dim=0) for each in own])
        packed = pack(prompts, replies, predict=False)
        mask = packed.mask.to(network.device)
        outputs = network(packed.inputs)[packed.outputs.to(mask.device)]
        return (outputs.float() * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    @torch.no_grad()
    def _in_passes(self, work: Callable[[Sequence[Group]], Tensor], groups: Sequence[Group]) -> list[Tensor]:
        # Groups of like size go together, or most of a pass would be padding.
        sizes = [sum(map(len, set(self._replies(group)))) for group in groups]
        order = sorted(range(len(groups)), key=sizes.__getitem__)
        values: dict[int, Tensor] = {}
        for places in self.backbone.passes([groups[row].state for row in order], sorted(sizes), self.micro_batch):
            rows = [order[place] for place in places]
            flat = work([groups[row] for row in rows]).cpu()
            values |= zip(rows, flat.split([len(groups[row].candidates) for row in rows]), strict=True)
        return [values[row] for row in range(len(groups))]

    def _replies(self, group: Group) -> list[Tokens]:
        return list(map(self.backbone.reply_tokens, group.candidates))
