"""Trains a recipe's stages in turn. Each is a run of its own, which starts from the last one's weights."""

import gc
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from coach.collection.asking import demonstrates
from coach.collection.journal import Journal
from coach.collection.judging import open_judge
from coach.config.needs import DemonstratedSteps
from coach.config.schema import Recipe
from coach.datasets.demonstrations import open_demonstrations
from coach.datasets.examples import spill
from coach.datasets.runs import to_keep
from coach.distributed.ranks import Ranks
from coach.evaluation.policy import evaluate_policy
from coach.evaluation.steps import evaluate_steps
from coach.evaluation.tallies import Report
from coach.recipe.loading import load_recipe
from coach.recipe.stages import stage_order, stage_recipe
from coach.storage.checkpoints import checkpoint_of, load_weights
from coach.storage.continual import MEASURES, Matrices, read_matrices, write_matrices
from coach.storage.runs import SUMMARY_VERSION, Run, read_summary
from coach.tasks.taskset import TaskSet
from coach.training.session import Session
from rollout.data import Demonstration
from rollout.io.files import write_text
from rollout.model.caching import FeatureCache
from rollout.model.families.base import Features

Opener = Callable[[Recipe, Run, Sequence[Demonstration]], AbstractContextManager[Session]]

COUNTERS = ("iteration", "device_steps", "seconds")

log = logging.getLogger(__name__)


class Stages:
    def __init__(self, recipe: Recipe, run: Run, start: str, ranks: Ranks, scratch: Path) -> None:
        """`start` is the model from which the first stage begins."""
        self.run, self.ranks, self.scratch, self.journal = run, ranks, scratch, Journal(run.journal, ranks)
        names, self.rehearses = stage_order(recipe), recipe.continual.rehearse and recipe.needs.online_rl
        self.runs = [run.stage(number, name) for number, name in enumerate(names, 1)]
        starts = [start, *(str(each.folder.resolve()) for each in self.runs[:-1])]
        starts = list(map(_start_of, self.runs, starts))
        self.recipes = list(map(partial(stage_recipe, recipe), names, starts))
        file = run.continual_file
        self.matrices = ranks.once(lambda: read_matrices(file) if file.exists() else Matrices(stages=names))
        self._features: FeatureCache[Features] | None = None
        self._tests: dict[int, list[Demonstration]] = {}

    def train(self, open_session: Opener, should_stop: Callable[[], bool]) -> dict[str, Any]:
        for index, (recipe, run) in enumerate(zip(self.recipes, self.runs, strict=True)):
            if len(self.matrices.tests) > index + 1:
                continue
            if any(self.ranks.gather(should_stop())):
                break
            log.info("Stage %d of %d: %s", index + 1, len(self.runs), self.matrices.stages[index])
            if not self._learn(open_session(recipe, run, self._replayed(index)), index, should_stop):
                break
            gc.collect()  # the next stage needs this one's memory
        return self.ranks.once(self._summarise)

    def _learn(self, opening: AbstractContextManager[Session], index: int, should_stop: Callable[[], bool]) -> bool:
        with opening as session:
            # Every stage is tested on the same screens. A vision tower that trains uses no cache.
            self._features = session.agent.backbone.cache = self._features or session.agent.backbone.cache
            stepwise = session.fleet is None or demonstrates(session.fleet)
            test_all = partial(self._test_all, session, stepwise)
            summary = session.train(should_stop, on_start=None if self.matrices.tests else test_all)
            if finished := summary["finished"]:
                # A stage that had finished before a kill has loaded no checkpoint.
                last = checkpoint_of(session.run.checkpoints, summary["iteration"])
                self.ranks.each(partial(load_weights, last, session.agent.learners, session.agent.probes))
                test_all()
        return finished

    def _test_all(self, session: Session, stepwise: bool) -> None:
        self.matrices.tests.append([self._test(session, index, stepwise) for index in range(len(self.recipes))])
        self.ranks.once(partial(write_matrices, self.matrices, self.run.continual_file))
        self.journal.clear()

    def _test(self, session: Session, index: int, stepwise: bool) -> Report:
        """Step by step where there are demonstrations, and on the devices if the algorithm plays."""
        recipe, agent, row = self.recipes[index], session.agent, len(self.matrices.tests)
        report = evaluate_steps(agent, self._test_steps(index)) if stepwise else {}
        cell = {key: report[key] for key in (*MEASURES, "steps", "episodes") if key in report}
        if fleet := session.fleet:
            tasks, journal = TaskSet(recipe.tasks, fleet.pool.templates), self.journal.of(f"{row}-{index}")
            with agent.gathered("actor", "critic"):
                grader = open_judge(*recipe.grading)
                report = evaluate_policy(agent, fleet, tasks, "test", recipe.eval, recipe.seed, grader, journal)
            cell |= {key: report[key] for key in ("success", "best_case", "interval", "episodes", "faults", "overlap")}
        return cell

    def _test_steps(self, index: int) -> list[Demonstration]:
        if index not in self._tests:
            self._tests[index] = self.ranks.together(lambda: self._read(index, "test", None))
        return self._tests[index]

    def _replayed(self, index: int) -> list[Demonstration]:
        """The earlier stages' successes or, for offline replay, their first episodes. Nothing else is read again."""
        wanted = self.recipes[index].needs.offline
        if self.rehearses:
            return self.ranks.together(lambda: to_keep(run.folder for run in self.runs[:index]))
        if not isinstance(wanted, DemonstratedSteps) or not wanted.replay:
            return []
        read = partial(self._read, part="train", limit=wanted.replay)
        return self.ranks.together(lambda: [each for earlier in range(index) for each in read(earlier)])

    def _read(self, index: int, part: str, limit: int | None) -> list[Demonstration]:
        recipe = self.recipes[index]
        with open_demonstrations(recipe, self.runs[index].split_file, self.ranks) as source:
            return spill(islice(source.train() if part == "train" else source.test(), limit), self.scratch)

    def _summarise(self) -> dict[str, Any]:
        done = list(filter(None, map(read_summary, self.runs)))
        summary: dict[str, Any] = {"version": SUMMARY_VERSION, "finished": len(self.matrices.tests) > len(self.runs)}
        summary |= {name: sum(each[name] for each in done) for name in COUNTERS}
        summary |= {"start": None, "end": None, "stages": self.matrices.stages, "measures": self.matrices.figures()}
        summary["warnings"] = list(dict.fromkeys(text for each in done for text in each.get("warnings", ())))
        write_text(self.run.summary_file, json.dumps(summary, indent=2) + "\n")
        return summary


def _start_of(run: Run, model: str) -> str:
    """A stage that has its own copy of the model keeps the name that it had, even if the run has moved."""
    return load_recipe(run.recipe_file).model.name if run.own_model.is_dir() else model
