"""Which of a run's episodes stay on disk."""

from collections.abc import Mapping, Sequence
from itertools import islice

from coach.schema import Recipe
from coach.scores import StepScores, write_scores
from rollout.store import EpisodeStore
from rollout.types import Episode


class Archive:
    def __init__(self, recipe: Recipe, store: EpisodeStore, window: int, always: bool) -> None:
        """Replay needs the last `window` iterations. With `always`, collection has written to the store already."""
        self.episodes, self.window, self.lockstep = store, window, recipe.collection.lockstep
        self.room = recipe.storage.episodes_gb * 1e9
        self.stores = bool(self.room or window or always)
        self.sizes: dict[int, int] = {}

    def tidy(self, saved: int) -> None:
        """Picks up where the checkpoint of iteration `saved` left off."""
        for batch in self.episodes.begun():
            if batch <= saved:
                self.episodes.seal(batch)
            elif self.lockstep:  # it will be played again, exactly
                self.episodes.delete(batch)
        self.sizes = {batch: self.episodes.size(batch) for batch in self.episodes.batches() if batch <= saved}

    def store(self, iteration: int, episodes: Sequence[Episode]) -> None:
        if self.stores:
            self.episodes.write(iteration, episodes)
            self.sizes[iteration] = self.episodes.size(iteration)

    def annotate(self, iteration: int, episodes: Mapping[int, Episode], scores: Sequence[StepScores]) -> None:
        """`episodes` is by line in the iteration's file, and `scores` has an entry for each of their steps."""
        if scores and self.stores:
            steps = iter(scores)
            by_line = {line: list(islice(steps, len(episode.steps))) for line, episode in episodes.items()}
            write_scores(self.episodes, iteration, by_line)

    def seal(self, first: int, last: int) -> None:
        """A checkpoint now covers these iterations, so older ones may go to make room."""
        for batch in range(first, last + 1):
            self.episodes.seal(batch)
        excess = sum(self.sizes.values()) - self.room
        for batch in [batch for batch in self.sizes if batch <= last - self.window]:
            if excess > 0:
                excess -= self.sizes.pop(batch)
                self.episodes.delete(batch)
