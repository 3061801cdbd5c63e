"""A network with a scalar head: one number per candidate. The critic and the learned PRM are both scorers."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from rollout.model.backbone import Backbone
from rollout.model.network import Network, Tuning, require_file
from rollout.model.packing import pack
from rollout.types import Group

HEAD_FILE = "head.safetensors"


class Scorer(nn.Module):
    def __init__(
        self, backbone: Backbone, role: str, tuning: Tuning, rank: int = 16, seed: int = 0, micro_batch: int = 32
    ) -> None:
        """Starts from the weights that came with the model for this role, if any did."""
        super().__init__()
        saved = backbone.source.saved.get(role)
        self.backbone, self.micro_batch = backbone, micro_batch
        self.network = Network(backbone, tuning, rank, seed, saved)
        self.head = nn.Linear(self.network.decoder.config.hidden_size, 1, device=self.network.device)
        self.head.requires_grad_(tuning != "frozen").bias.data.zero_()
        # Not zeros: such a head first aligns with the mean output, and then teaches the body to flatten all else.
        noise = torch.randn(self.head.weight.shape, generator=torch.Generator().manual_seed(seed))
        self.head.weight.data.copy_(0.5 * noise)
        if saved:
            load_model(self.head, require_file(saved / HEAD_FILE))

    def forward(self, groups: Sequence[Group]) -> Tensor:
        """One value per candidate of each group, in order, from the mean output over its tokens. -> [candidates].

        Equal candidates are computed once.
        """
        replies = [[self.backbone.reply_tokens(candidate) for candidate in group.candidates] for group in groups]
        slots: dict[object, int] = {}
        index = [slots.setdefault((row, reply), len(slots)) for row, group in enumerate(replies) for reply in group]
        packed = pack(
            self.backbone.prompts([group.state for group in groups]), [list(dict.fromkeys(g)) for g in replies]
        )
        mask = packed.mask.to(self.network.device)
        outputs = self.network(packed.inputs).flatten(0, 1)[(packed.slots * packed.mask).to(mask.device)]
        hidden = (outputs.float() * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
        # Scaled so that a step on the head moves the value by the same amount at any width.
        values = self.head(hidden / hidden.shape[1] ** 0.5)[:, 0]
        return values.index_select(0, torch.tensor(index, device=values.device))

    @torch.no_grad()
    def score(self, groups: Sequence[Group]) -> list[Tensor]:
        """Each group's values, on the CPU."""
        values = [self(groups[start : start + self.micro_batch]) for start in range(0, len(groups), self.micro_batch)]
        return list(torch.cat(values).cpu().split([len(group.candidates) for group in groups])) if groups else []

    def save_head(self, folder: Path) -> None:
        save_model(self.head, str(folder / HEAD_FILE))
