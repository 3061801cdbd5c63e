"""Recent episodes, whose screenshots stay on disk."""

from collections.abc import Callable, Sequence
from random import Random

from rollout.store import EpisodeStore
from rollout.types import Episode


class Replay:
    """Holds the last `window` iterations. The store is its only state, so it needs no checkpoint."""

    def __init__(self, store: EpisodeStore, window: int, usable: Callable[[Episode], bool]) -> None:
        self.store, self.window, self.usable = store, window, usable
        self._loaded: dict[int, Sequence[Episode]] = {}

    def recent(self, before: int) -> list[Episode]:
        """The usable episodes of the iterations before this one."""
        batches = range(max(1, before - self.window), before)
        self._loaded = {batch: self._loaded.get(batch) or self.store.read(batch) for batch in batches}
        return [episode for episodes in self._loaded.values() for episode in episodes if self.usable(episode)]

    def sample(self, count: int, before: int, seed: int) -> list[Episode]:
        recent = self.recent(before)
        return Random(seed).sample(recent, min(count, len(recent)))
