"""Notices when replay and rounds keep the devices waiting for longer than they spare them."""

import logging
from collections.abc import Mapping

from coach.algorithms.config import SSMAConfig
from coach.config.schema import Recipe
from coach.storage.checkpoints import Progress

log = logging.getLogger(__name__)

_PLAIN = {"replay": 0, "rounds": 1}
LEAST_SECONDS = 600  # less is not worth starting another run for


class Idling:
    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        self.options, self.progress, self.episodes = recipe.algorithm, progress, recipe.collection.episodes
        self.screens, self.extra, self.spared = 0, 0.0, 0.0  # the last two are seconds

    def observe(self, played: int, drawn: int, on_devices: float, trainer: Mapping[str, float]) -> None:
        """Takes an iteration's new screens, fresh candidates, mean seconds per device, and the trainer's by phase."""
        options = self.options
        if not isinstance(options, SSMAConfig) or self.progress.told_of_idling:
            return
        fresh = drawn // options.candidates
        if not played or not (reused := fresh - played * options.resample):
            return
        # Each phase's time is shared evenly among the screens that went through it.
        sampling, learning = trainer.get("sampling", 0), trainer.get("scoring", 0) + trainer.get("update", 0)
        self.extra += sampling * reused / fresh + learning * reused / (reused + played)
        self.spared += on_devices * reused / played
        self.screens += reused
        if self.extra > max(self.spared, LEAST_SECONDS):
            self.progress.told_of_idling = True
            log.warning("%s", self._describe(options))

    def _describe(self, options: SSMAConfig) -> str:
        most = {"replay": options.most_replayed(self.episodes), "rounds": options.most_rounds}
        chosen = {key: value for key, value in most.items() if value != _PLAIN[key]}
        now, fix = (" ".join(f"algorithm.{key}={each[key]}" for key in chosen) for each in (chosen, _PLAIN))
        return (
            f"With {now}, {self.screens} stored screens took about {_seconds(self.extra)} to train on, and the devices "
            f"would have played as many in {_seconds(self.spared)}. If time matters more than device steps, "
            f"start a run with {fix}."
        )


def _seconds(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.2g} s"
