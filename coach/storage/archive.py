"""Which of a run's episodes stay on disk."""

from collections.abc import Mapping, Sequence
from itertools import islice

from coach.algorithms.scores import StepScores
from coach.config.schema import Recipe
from coach.storage.scores import write_scores
from rollout.errors import InputError
from rollout.store import EpisodeStore
from rollout.types import Episode

MARGIN = 1.5  # times the largest iteration so far, for each one that is under way


class Archive:
    def __init__(self, recipe: Recipe, store: EpisodeStore, window: int, always: bool) -> None:
        """Replay needs the last `window` iterations. With `always`, collection has written to the store already."""
        self.episodes, self.window, self.lockstep = store, window, recipe.collection.lockstep
        self.room, self.under_way = recipe.storage.episodes_gb * 1e9, recipe.collection.lead + 1
        self.is_product = not recipe.needs.trains  # the run is there to collect episodes
        self.stores = bool(self.room or window or always or self.is_product)
        self.sizes: dict[int, int] = {}
        self.sealed = self.largest = 0

    def tidy(self, saved: int, spent: bool) -> None:
        """Picks up where the checkpoint of iteration `saved` left off."""
        for batch in self.episodes.begun():
            half_deleted = batch <= saved and not self.episodes.index(batch).exists()
            if half_deleted or (batch > saved and self.lockstep):  # a later one will be played again, exactly
                self.episodes.delete(batch)
            elif batch <= saved:
                self._measure(batch)
        self.make_room(saved, spent)

    def store(self, iteration: int, episodes: Sequence[Episode]) -> None:
        if self.stores:
            self.episodes.write(iteration, episodes)
            self._measure(iteration)

    def annotate(
        self, iteration: int, episodes: Mapping[int, Episode], scores: Sequence[StepScores], verdicts: Sequence[float]
    ) -> None:
        """`episodes` is by line in the iteration's file. `scores` and `verdicts` have an entry per step, or none."""
        if scores and self.stores:
            steps = iter(scores)
            by_line = {line: list(islice(steps, len(episode.steps))) for line, episode in episodes.items()}
            reviews = iter(verdicts)
            reviewed = {line: list(islice(reviews, len(episode.steps))) for line, episode in episodes.items()}
            write_scores(self.episodes, iteration, by_line, reviewed if verdicts else {})
            self._measure(iteration)

    def make_room(self, saved: int, spent: bool) -> None:
        """For the iterations that are about to be played. Only those that a checkpoint covers may go."""
        for batch in [batch for batch in self.sizes if self.sealed < batch <= saved]:
            self.episodes.seal(batch)
            self._measure(batch)
        self.sealed = saved
        if self.is_product:
            return
        excess = sum(self.sizes.values()) + (0 if spent else MARGIN * self.under_way * self.largest) - self.room
        for batch in [batch for batch in self.sizes if batch <= saved - self.window]:
            if excess > 0:
                excess -= self.sizes.pop(batch)
                self.episodes.delete(batch)

    def check(self) -> None:
        if self.is_product and (size := sum(self.sizes.values())) > self.room:
            raise InputError(
                f"storage.episodes_gb: the collected episodes take {size / 1e9:.3g} GB, and all are kept. "
                "To collect more, resume with a larger value."
            )

    def _measure(self, batch: int) -> None:
        self.sizes[batch] = self.episodes.size(batch)
        self.largest = max(self.largest, self.sizes[batch])
