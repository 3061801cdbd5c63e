"""For each step, the most similar one of another episode of its task, and the head that reads it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from cachetools import LRUCache
from imagehash import phash
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from rollout.types import Episode, Group, Metrics, Screen

WIDTH = 64  # of the head
BITS = 64  # of a screen's hash
REMEMBERED = 100_000  # screens
_COMPARISONS = 2**17  # at once, which stay in the processor's cache


@dataclass(frozen=True)
class Neighbour:
    embeddings: Tensor  # [K, hidden]: one for each of a group's candidates, or one for all
    returns: Tensor  # [K]
    distance: float  # between the two screens, from 0 to 1


@dataclass(frozen=True)
class WithNeighbour(Group):
    neighbour: Neighbour | None = field(default=None, compare=False)


class Neighbourhood:
    def __init__(self, embed: Callable[[Sequence[Group]], list[Tensor]]) -> None:
        self._embed = embed
        self._hashes: LRUCache[str, int] = LRUCache(REMEMBERED)

    def hash(self, screen: Screen) -> int:
        """Decoding a screenshot costs far more than the search, so each is hashed once."""
        if screen.digest not in self._hashes:
            self._hashes[screen.digest] = int(str(phash(screen.image())), 16)
        return self._hashes[screen.digest]

    def find(
        self, episodes: Sequence[Episode], shown: Sequence[Group], returns: Tensor
    ) -> tuple[list[Neighbour | None], Metrics]:
        """For each of the S steps, `shown` has K candidates to embed and `returns` is what they led to, [S, K]."""
        hashes = [[self.hash(step.state.screen) for step in episode.steps] for episode in episodes]
        rows, distances = find_neighbours([episode.task for episode in episodes], hashes)
        wanted = sorted(set(rows.tolist()) - {-1})
        embeddings = dict(zip(wanted, self._embed([shown[row] for row in wanted]), strict=True))
        neighbours = [
            Neighbour(embeddings[row], returns[row], distance / BITS) if row >= 0 else None
            for row, distance in zip(rows.tolist(), distances.tolist(), strict=True)
        ]
        metrics = {"critic/with_neighbour": float((rows >= 0).mean())}
        if wanted:
            metrics["critic/neighbour_distance"] = float(distances[rows >= 0].mean())
        return neighbours, metrics


def beside(groups: Sequence[Group], neighbours: Sequence[Neighbour | None]) -> list[Group]:
    pairs = zip(groups, neighbours, strict=True)
    return [WithNeighbour(group.state, group.candidates, own) if own else group for group, own in pairs]


def find_neighbours(tasks: Sequence[Hashable], hashes: Sequence[Sequence[int]]) -> tuple[NDArray, NDArray]:
    """From each episode's task and its steps' hashes, every step's neighbour and their Hamming distance. -> [S], [S].

    Steps are numbered through all the episodes. One whose task has no other episode gets -1. Among equally alike
    screens, the one nearest in time wins, since a screen often comes back later in a task.
    """
    flat = np.array([each for own in hashes for each in own], dtype=np.uint64)
    episodes = np.repeat(np.arange(len(hashes)), list(map(len, hashes)))
    times = np.array([time for own in hashes for time in range(len(own))], dtype=int)
    steps_of = defaultdict(list)
    for step, episode in enumerate(episodes.tolist()):
        steps_of[tasks[episode]].append(step)

    neighbours, distances = np.full(len(flat), -1), np.full(len(flat), BITS)
    for steps in map(np.array, steps_of.values()):
        if episodes[steps[0]] == episodes[steps[-1]]:
            continue
        for time in range(times[steps].max() + 1):
            others = steps[np.argsort(abs(times[steps] - time), kind="stable")]
            theirs, owners, asking = flat[others], episodes[others].astype(np.int32), steps[times[steps] == time]
            for rows in np.array_split(asking, min(len(asking), 1 + len(asking) * len(others) // _COMPARISONS)):
                apart = np.bitwise_count(flat[rows, None] ^ theirs)
                apart[episodes[rows, None].astype(np.int32) == owners] = BITS + 1  # its own episode knows the outcome
                nearest = apart.argmin(axis=1)
                neighbours[rows], distances[rows] = others[nearest], apart[np.arange(len(rows)), nearest]
    return neighbours, distances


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
