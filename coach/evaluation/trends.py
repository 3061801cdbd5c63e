"""Whether a share of episodes has fallen by more than chance explains."""

import math
from collections import deque
from typing import NamedTuple

ENOUGH = 24  # episodes, for a share to mean something
LEAST_FALL = 0.2
LEAST_Z = 3.6  # standard errors. It is high, since the best of many earlier stretches is lucky


class Stretch(NamedTuple):
    """Neighbouring iterations, pooled."""

    episodes: float
    share: float
    iteration: int  # the last


def fall_in_errors(before: Stretch, after: Stretch) -> float:
    """The two-proportion z statistic."""
    pooled = _pool([before, after]).share
    variance = pooled * (1 - pooled) * (1 / before.episodes + 1 / after.episodes)
    return (before.share - after.share) / math.sqrt(variance) if variance > 0 else 0


class Trend:
    """Compares the latest ENOUGH episodes with the best stretch of as many before them."""

    def __init__(self) -> None:
        self._latest, self._earlier = deque[Stretch](), deque[Stretch]()
        self._best: Stretch | None = None

    def add(self, iteration: Stretch) -> None:
        self._latest.append(iteration)
        while _has_spare(self._latest):
            self._earlier.append(self._latest.popleft())
            while _has_spare(self._earlier):
                self._earlier.popleft()
            if (own := _pool(self._earlier)).episodes >= ENOUGH and own.share > (self._best.share if self._best else 0):
                self._best = own

    @property
    def fall(self) -> tuple[Stretch, Stretch] | None:
        if not self._best:
            return None
        best, now = self._best, _pool(self._latest)
        return (best, now) if best.share - now.share >= LEAST_FALL and fall_in_errors(best, now) >= LEAST_Z else None


def _has_spare(stretches: deque[Stretch]) -> bool:
    return sum(each.episodes for each in stretches) - stretches[0].episodes >= ENOUGH


def _pool(stretches: deque[Stretch] | list[Stretch]) -> Stretch:
    episodes = sum(each.episodes for each in stretches)
    return Stretch(episodes, sum(each.episodes * each.share for each in stretches) / episodes, stretches[-1].iteration)
