"""The loop around the algorithms that train on demonstrated steps."""

import json
import logging
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm

from coach.agent import Agent
from coach.algorithms.stepwise import Stepwise
from coach.checkpoints import resume, save_checkpoint
from coach.engine import Metrics
from coach.logs import open_log
from coach.runs import SUMMARY_VERSION, Run
from coach.schema import Recipe
from coach.steps.accuracy import evaluate_steps
from coach.steps.examples import Example, examples, spill
from coach.steps.options import OnSteps
from coach.steps.sources import Source
from coach.tallies import Report
from rollout.data import Demonstration
from rollout.errors import InputError
from rollout.seeds import derive_seed
from rollout.store import read_versioned, write_text

log = logging.getLogger(__name__)


class StepTrainer:
    def __init__(
        self, recipe: Recipe, run: Run, agent: Agent, source: Source, kept: Sequence[Demonstration], scratch: Path
    ) -> None:
        """`kept` is all that it gets of earlier stages. Screenshots go into `scratch`."""
        assert isinstance(recipe.algorithm, OnSteps)
        self.recipe, self.options, self.run, self.agent, self.ranks = recipe, recipe.algorithm, run, agent, agent.ranks
        self.source, self.kept, self.scratch = source, kept, scratch
        self.algorithm = Stepwise(recipe, self.options, agent)  # first: it may copy the starting policy
        self.progress, self.saved = resume(run.latest(), agent.learners)

    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        recipe, progress, ranks, last = self.recipe, self.progress, self.ranks, self.recipe.budget.iterations
        summary = read_versioned(self.run.summary_file, SUMMARY_VERSION) if self.run.summary_file.exists() else {}
        if summary.get("finished") and last <= summary["iteration"] == progress.iteration:
            return summary
        tested = recipe.eval.episodes and recipe.eval.tests != "none"
        tests = ranks.together(lambda: spill(self.source.test(), self.scratch)) if tested else []
        own, old = ranks.together(self._own_steps), self._sayable(self.kept)
        with (
            open_log(self.run.folder, self.saved + 1, ranks.leads) as metrics_log,
            tqdm(total=last, initial=progress.iteration, desc=self.options.name, disable=not ranks.leads) as bar,
        ):
            if self.saved < 0:
                progress.start = {"greedy": self._test(tests)} if tests and recipe.eval.tests == "both" else None
                metrics_log.write(self._counters())
                self._save()
            while progress.iteration < last and not any(ranks.gather(should_stop())):
                started = time.perf_counter()
                metrics = self.algorithm.update(self._next(own, old), progress.iteration + 1)
                progress.iteration += 1
                progress.seconds += time.perf_counter() - started
                metrics_log.write(self._counters() | metrics)
                if progress.iteration % recipe.storage.checkpoint_every == 0:
                    self._save()
                bar.update()
            self._save()
        finished = progress.iteration >= last
        summary = {"version": SUMMARY_VERSION, "finished": finished, **self._counters(), "steps": len(own)}
        summary |= {"start": progress.start, "end": self._test(tests) if tests and finished else None}
        ranks.once(lambda: write_text(self.run.summary_file, json.dumps(summary, indent=2) + "\n"))
        return summary

    def _own_steps(self) -> list[Example]:
        demonstrations = spill(self.source.train(), self.scratch)
        steps, shown = self._sayable(demonstrations), sum(len(each.steps) for each in demonstrations)
        cause = f"have no instruction, or an action that format.name {self.recipe.format.name} cannot say"
        if not steps:
            raise InputError(f"data.train: all {shown} steps {cause}. Use another format, or other files.")
        if len(steps) < shown:
            own = (step for each in demonstrations for step in examples(each, self.agent.backbone))
            example = next((f", such as: {step.reply.text}" for step in own if not step.reply.action), "")
            log.warning("%d of %d steps are not trained on: they %s%s.", shown - len(steps), shown, cause, example)
        return steps

    def _sayable(self, demonstrations: Sequence[Demonstration]) -> list[Example]:
        return [step for each in demonstrations for step in examples(each, self.agent.backbone) if step.reply.action]

    def _next(self, own: Sequence[Example], old: Sequence[Example]) -> list[Example]:
        """Iterations go through the steps, in a new order on each pass. Replayed ones take their share of each."""
        replayed = min(len(old), int(self.options.steps * self.options.replay_share))
        per_pass = math.ceil(len(own) / (self.options.steps - replayed))
        passes, turn = divmod(self.progress.iteration, per_pass)
        new = Random(derive_seed(self.recipe.seed, passes)).sample(own, len(own))[turn::per_pass]
        return [*new, *Random(derive_seed(self.recipe.seed, "replay", self.progress.iteration)).sample(old, replayed)]

    def _test(self, tests: Sequence[Demonstration]) -> Report:
        return evaluate_steps(self.agent, tests, self.source.regime)

    def _counters(self) -> Metrics:
        return {"iteration": self.progress.iteration, "seconds": self.progress.seconds, "device_steps": 0}

    def _save(self) -> None:
        if self.saved < self.progress.iteration:
            keep = self.recipe.storage.keep_checkpoints
            save_checkpoint(self.run.checkpoints, self.progress, self.agent.learners, keep, self.ranks)
            self.saved = self.progress.iteration
