"""Measures the starting policy once training is under way, since on real devices that takes hours."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from coach.storage.checkpoints import Progress, checkpoint_of, save_checkpoint
from coach.training.evaluators import Evaluator
from coach.training.state import RunState
from rollout.types import Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Nothing needs these figures before there is a validation to compare them with, so they follow the first.

    Until then checkpoint 0 stays. The weights come from there, and the episodes' seeds do not depend on the time.
    """

    state: RunState
    also: Callable[[], None] | None = None  # more to do with the starting weights

    @property
    def is_due(self) -> bool:
        state = self.state
        return state.progress.start_owed and (state.spent or state.progress.iteration >= state.recipe.eval.every)

    def note_what_is_owed(self) -> None:
        """A test may be asked for only on resuming."""
        state, recipe = self.state, self.state.recipe
        validates = state.is_new and not recipe.needs.offline and (recipe.eval.episodes or recipe.audit.screens)
        state.progress.start_owed |= bool(validates or state.lacks_start or self.also)

    def keep_weights(self) -> None:
        """For a resumed run whose checkpoint 0 has gone. The agent must still have the starting weights."""
        state, folder = self.state, self.state.run.checkpoints
        if state.progress.start_owed and not (state.is_new or state.ranks.once(checkpoint_of(folder, 0).is_dir)):
            progress = Progress(start_owed=True, row=state.row_of(0))
            save_checkpoint(folder, progress, state.learners, None, state.ranks, state.probes)

    def first_row(self, evaluator: Evaluator, counters: Metrics) -> Metrics:
        """A start that meets `budget.success` is not trained at all, so then its validation cannot wait."""
        return counters | (evaluator.validate(counters) if self.state.recipe.budget.success else {})

    def measure(self, evaluator: Evaluator) -> None:
        """The present iteration must have been saved. After a failure, the agent is left with the starting weights."""
        state, progress = self.state, self.state.progress
        log.info("Measuring the starting policy.")
        state.load(0)
        if self.also:
            self.also()
        if state.lacks_start:
            progress.start = evaluator.test_start()
        if row := state.row_of(0):
            row |= evaluator.validate(row)
        state.load(progress.iteration)
        progress.start_owed = False
        state.amend(row)
