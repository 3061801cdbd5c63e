"""A run's progress, checkpoints, metrics and summary."""

import json
import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from coach.agent.agent import Agent
from coach.config.fields import dotted
from coach.config.needs import LabelledEpisodes
from coach.config.schema import Recipe
from coach.evaluation.diagnosis import INVALID, Diagnosis, Row, lacks_gradient
from coach.storage.checkpoints import (
    Progress,
    amend_checkpoint,
    checkpoint_of,
    load_weights,
    prune_checkpoints,
    read_progress,
    resume,
    save_checkpoint,
    version_of,
)
from coach.storage.inputs import accepted_changes
from coach.storage.metrics import MetricsLog
from coach.storage.runs import SUMMARY_VERSION, Run, read_metrics, read_summary
from coach.storage.tracking import Tracker
from coach.storage.upgrades import upgrade_best
from rollout.io.files import write_text

_MEASURED = ("start", "start_owed", "best_iteration", "best_success", "row", "wall_seconds")

log = logging.getLogger(__name__)


class RunState:
    """A checkpoint holds its own row of metrics, and is saved first. So a kill never takes back a saved row."""

    def __init__(self, recipe: Recipe, run: Run, agent: Agent, opened: float) -> None:
        """`opened` is the `time.monotonic` from which this process has worked on the run."""
        self.recipe, self.run, self.learners, self.ranks = recipe, run, agent.learners, agent.ranks
        self.probes = agent.probes
        self.summary, self.changes, latest = read_summary(run), accepted_changes(run), run.latest()
        self.progress = progress = read_progress(latest) if latest else Progress()
        self.saved = progress.iteration if latest else -1
        changed = latest and progress.iteration and version_of(latest) < recipe.needs.since
        self.first_of_method = progress.iteration + 1 if changed else None  # the iteration, if it began with another
        progress.start = progress.start or (self.summary.get("start") if latest else None)
        progress.wall_seconds = max(progress.wall_seconds, progress.seconds)  # earlier releases kept only those
        self._origin = opened - progress.wall_seconds
        if progress.faults:
            progress.best_success = upgrade_best(vars(progress), read_metrics(run.folder))["best_success"]
        has_test = recipe.data.has_test if recipe.on_steps else not isinstance(recipe.needs.offline, LabelledEpisodes)
        testable = recipe.eval.episodes and has_test
        self.tests = recipe.eval.tests if testable else "none"
        self._log: MetricsLog | None = None  # only the first rank has one
        self._tracker: Tracker | None = None
        self._diagnosis = self._diagnose([])
        self.invalid: Sequence[str] = ()  # a few of the iteration's replies that do not parse

    @property
    def is_new(self) -> bool:
        return self.saved < 0

    @property
    def spent(self) -> bool:
        return self.progress.has_spent(self.recipe.budget)

    @property
    def is_finished(self) -> bool:
        """Whether the summary is of a run that finished at this very iteration, and no more is asked of it now."""
        closed = self.summary.get("finished") and self.summary.get("iteration") == self.progress.iteration
        tested = self.tests == "none" or self.summary.get("end")
        return bool(closed and tested) and self.spent and not self.progress.start_owed

    @property
    def lacks_start(self) -> bool:
        """Whether the starting policy's test is asked for, and has not been played."""
        return self.tests == "both" and not self.progress.start

    @property
    def recent(self) -> list[dict[str, float]]:
        return list(self._log.recent) if self._log else []

    def restore(self) -> None:
        """Gives the agent the latest checkpoint, if there is one."""
        if latest := self.run.latest():
            resume(latest, self.learners, self.probes)

    def load(self, iteration: int) -> None:
        """Gives the agent that checkpoint's weights, and leaves the optimizers as they are."""
        checkpoint = checkpoint_of(self.run.checkpoints, iteration)
        self.ranks.each(lambda: load_weights(checkpoint, self.learners, self.probes))

    def tick(self) -> None:
        """Reads the clock. In between, `spent` stays as it is, and the same on every rank."""
        self.progress.wall_seconds = self.ranks.once(lambda: time.monotonic() - self._origin)

    def row_of(self, iteration: int) -> dict[str, float]:
        """Empty if it has been deleted."""
        return self.ranks.once(
            lambda: next((row for row in read_metrics(self.run.folder) if row["iteration"] == iteration), {})
        )

    @contextmanager
    def open(self) -> Iterator[tqdm]:
        is_main, name = self.ranks.is_main, self.recipe.algorithm.name.rpartition(":")[2]
        with (
            closing(MetricsLog(self.run.folder, self.progress.row)) if is_main else nullcontext() as self._log,
            tqdm(
                desc=name, total=self.recipe.budget.iterations, initial=self.progress.iteration, disable=not is_main
            ) as bar,
            logging_redirect_tqdm(),
            ExitStack() as stack,
        ):
            if is_main:
                self._diagnosis = self._diagnose(rows := read_metrics(self.run.folder))
            if self.recipe.storage.wandb:
                self.ranks.once(lambda: self._track(rows, stack))
            yield bar

    def _track(self, rows: Sequence[Row], stack: ExitStack) -> None:
        self._tracker = stack.enter_context(closing(Tracker(self.recipe, self.run, rows)))

    def _diagnose(self, rows: Sequence[Row]) -> Diagnosis:
        return Diagnosis(dotted(self.recipe.model_dump()), self.recipe.needs, rows)

    def record(self, metrics: Mapping[str, float | None]) -> None:
        """Ends an iteration. It is saved if that is due, or if it is the best so far."""
        if self.progress.iteration - 1 in self.changes:
            metrics = {**metrics, "inputs/changed": 1}
        if self.progress.iteration == self.first_of_method:
            metrics = {**metrics, "method/changed": 1}
        self.progress.row = _finite({**metrics, **self._time_used()})
        self.progress.note_validation(self.progress.row)
        if (lacks := lacks_gradient(self.progress.row, self.recipe.needs, self.recipe.critic.warmup)) is not None:
            self.progress.stalled = self.progress.stalled + 1 if lacks else 0
        if (
            self.progress.iteration == self.progress.best_iteration
            or self.progress.iteration % self.recipe.storage.checkpoint_every == 0
        ):
            self.save()
        if self._log:
            self._log.write(self.progress.row)
            self._tell(self._diagnosis.observe(self.progress.row))
        if self._tracker:
            self._tracker.send(self.progress.row)

    def _tell(self, causes: Iterable[str]) -> None:
        for cause in causes:
            examples = ", ".join(f"{text!r:.60}" for text in self.invalid) if cause == INVALID else ""
            log.warning("Warning: %s%s", self._diagnosis.causes[cause], examples and f" They are such as {examples}.")

    def amend(self, row: Mapping[str, float]) -> None:
        """Stores a row that has gained figures. The present iteration must have been saved."""
        progress, row = self.progress, _finite(row)
        progress.note_validation(row)
        if row.get("iteration") == progress.iteration:
            progress.row = row
        self.ranks.once(lambda: self._log.amend(row) if self._log and row else None)
        if self._log and row:
            told, self._diagnosis = self._diagnosis.since, self._diagnose(read_metrics(self.run.folder))
            self._tell(cause for cause in self._diagnosis.causes if cause not in told)
        if self._tracker and row:
            self._tracker.send(row)
        self._amend_checkpoint(*_MEASURED)
        self.ranks.once(lambda: prune_checkpoints(self.run.checkpoints, progress, self.recipe.storage.keep_checkpoints))

    def save(self) -> None:
        if self.saved < self.progress.iteration:
            keep = self.recipe.storage.keep_checkpoints
            save_checkpoint(self.run.checkpoints, self.progress, self.learners, keep, self.ranks, self.probes)
            self.saved = self.progress.iteration

    def summarise(self, finished: bool, figures: Mapping[str, Any]) -> dict[str, Any]:
        self._amend_checkpoint("wall_seconds")
        own = {"version": SUMMARY_VERSION, "finished": finished, **figures, **self._time_used()}
        if self._diagnosis.since:
            own["causes"] = self._diagnosis.since
            own["warnings"] = [*own.get("warnings", ()), *self._diagnosis.causes.values()]
        if self.progress.has_stalled(self.recipe.budget):
            stopped = f"Training stopped after {self.progress.stalled} iterations with no gradient."
            own["warnings"] = [*own.get("warnings", ()), f"{stopped} To go on regardless, add budget.stalled=0."]
        if self.changes:
            own["warnings"] = own.get("warnings", []) + [
                f"After iteration {iteration}, these changed: {', '.join(names)}. Earlier figures may not compare."
                for iteration, names in self.changes.items()
            ]
        self.ranks.once(lambda: write_text(self.run.summary_file, json.dumps(own, indent=2) + "\n"))
        return own

    def _time_used(self) -> dict[str, float]:
        return {"wall_seconds": self.progress.wall_seconds} if self.recipe.budget.hours else {}

    def _amend_checkpoint(self, *names: str) -> None:
        self.tick()
        self.ranks.once(lambda: amend_checkpoint(checkpoint_of(self.run.checkpoints, self.saved), self.progress, names))


def _finite(metrics: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if value is not None and math.isfinite(value)}
