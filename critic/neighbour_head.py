"""The part of a value head that also reads a similar step of another episode."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from rollout.types import Group

WIDTH = 64


@dataclass(frozen=True)
class Neighbour:
    embeddings: Tensor  # [K, hidden]: one for each of a group's candidates, or one for all
    returns: Tensor  # [K]
    distance: float  # between the two screens, from 0 to 1


@dataclass(frozen=True)
class WithNeighbour(Group):
    neighbour: Neighbour | None = field(default=None, compare=False)


class NeighbourHead(nn.Module):
    def __init__(self, hidden: int, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.inner = nn.Parameter(torch.randn(WIDTH, 3 * hidden + 2, generator=generator) / 2)
        self.outer = nn.Parameter(torch.zeros(2, WIDTH))
        self.bias = nn.Parameter(torch.tensor([-2.0, 0.0]))  # at first, the neighbour's return counts for an eighth

    def forward(self, values: Tensor, hidden: Tensor, inputs: Tensor) -> Tensor:
        """Shifts each value, and moves it a learnt share towards its neighbour's return. [C], [C, hidden] -> [C]."""
        theirs, numbers = inputs.to(hidden.device).split([hidden.shape[1], 3], dim=1)
        returns, distance, found = numbers.unbind(dim=1)
        alike = hidden * theirs * hidden.shape[1] ** 0.5
        features = torch.cat([hidden, theirs, alike, returns[:, None], distance[:, None]], dim=1)
        inner = gelu(linear(features, self.inner.float()))  # DeepSpeed casts the weights
        share, shift = linear(inner, self.outer.float(), self.bias.float()).unbind(dim=1)
        return values + found * (share.sigmoid() * (returns - values) + shift / WIDTH**0.5)


def neighbour_inputs(groups: Sequence[Group], hidden: int) -> Tensor:
    """For each candidate, the neighbour's embedding, return and distance, and whether there is one."""
    return torch.cat([_inputs(group, hidden) for group in groups])


def _inputs(group: Group, hidden: int) -> Tensor:
    count, neighbour = len(group.candidates), group.neighbour if isinstance(group, WithNeighbour) else None
    if neighbour is None:
        return torch.zeros(count, hidden + 3)
    numbers = torch.tensor([neighbour.distance, 1.0]).expand(len(neighbour.returns), -1)
    return torch.cat([neighbour.embeddings, neighbour.returns[:, None], numbers], dim=1).expand(count, -1)
