"""For each step, the most alike screen among the other episodes of its task."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from imagehash import phash
from numpy.typing import NDArray

from rollout.types import Screen

BITS = 64
REMEMBERED = 100_000  # screens

_COMPARISONS = 2**17  # at once, which stay in the processor's cache


class Hashes:
    """Decoding a screenshot costs far more than the search, so each is hashed once."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, int] = OrderedDict()

    def __call__(self, screen: Screen) -> int:
        if screen.digest not in self._known:
            self._known[screen.digest] = int(str(phash(screen.image())), 16)
            if len(self._known) > REMEMBERED:
                self._known.popitem(last=False)
        return self._known[screen.digest]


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
