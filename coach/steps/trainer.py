"""The loop around the algorithms that train on demonstrated steps."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from coach.agent import Agent
from coach.algorithms.stepwise import Stepwise
from coach.books import Books
from coach.engine import Metrics
from coach.passes import share_of_pass
from coach.runs import Run
from coach.schema import Recipe
from coach.steps.accuracy import evaluate_steps
from coach.steps.examples import Example, examples, spill
from coach.steps.options import OnSteps
from coach.steps.sources import Source
from coach.tallies import Report
from rollout.data import Demonstration
from rollout.errors import InputError
from rollout.seeds import derive_seed

log = logging.getLogger(__name__)


class StepTrainer:
    def __init__(
        self, recipe: Recipe, run: Run, agent: Agent, source: Source, kept: Sequence[Demonstration], scratch: Path
    ) -> None:
        """`kept` is all that it gets of earlier stages. Screenshots go into `scratch`."""
        assert isinstance(recipe.algorithm, OnSteps)
        self.recipe, self.options, self.agent, self.ranks = recipe, recipe.algorithm, agent, agent.ranks
        self.source, self.kept, self.scratch = source, kept, scratch
        self.algorithm = Stepwise(recipe, self.options, agent)  # first: it may copy the starting policy
        self.books = Books(recipe, run, agent)
        self.progress = self.books.progress

    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        recipe, books, progress, last = self.recipe, self.books, self.progress, self.recipe.budget.iterations
        if progress.iteration >= last and books.is_closed:
            return books.summary
        tested = recipe.eval.episodes and recipe.eval.tests != "none"
        tests = self.ranks.together(lambda: spill(self.source.test(), self.scratch)) if tested else []
        own, old = self.ranks.together(self._own_steps), self._sayable(self.kept)
        with books.open() as bar:
            if books.is_new:
                progress.start = {"greedy": self._test(tests)} if tests and recipe.eval.tests == "both" else None
                books.enter(self._counters())
            while progress.iteration < last and not any(self.ranks.gather(should_stop())):
                started = time.perf_counter()
                metrics = self.algorithm.update(self._next(own, old), progress.iteration + 1)
                progress.iteration += 1
                progress.seconds += time.perf_counter() - started
                books.enter(self._counters() | metrics)
                bar.update()
            books.save()
        finished = progress.iteration >= last
        end = self._test(tests) if tests and finished else None
        return books.summarise(finished, {**self._counters(), "steps": len(own), "start": progress.start, "end": end})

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
        """Replayed steps take their share of each iteration."""
        replayed = min(len(old), int(self.options.steps * self.options.replay_share))
        new = share_of_pass(own, self.options.steps - replayed, self.progress.iteration, self.recipe.seed)
        return [*new, *Random(derive_seed(self.recipe.seed, "replay", self.progress.iteration)).sample(old, replayed)]

    def _test(self, tests: Sequence[Demonstration]) -> Report:
        return evaluate_steps(self.agent, tests, self.source.regime)

    def _counters(self) -> Metrics:
        return {"iteration": self.progress.iteration, "seconds": self.progress.seconds, "device_steps": 0}
