"""For each step, the most alike screen among the other episodes of its task."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from cachetools import LRUCache
from imagehash import phash
from numpy.typing import NDArray
from torch import Tensor

from critic.neighbour_head import Neighbour, WithNeighbour
from rollout.types import Episode, Group, Metrics, Screen

BITS = 64
REMEMBERED = 100_000  # screens

_COMPARISONS = 2**17  # at once, which stay in the processor's cache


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
