"""One arm on one seed, and what its folder says about it."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from coach.config.schema import Recipe
from coach.recipe.stages import stage_order
from coach.storage.runs import METRICS_FILE, SUMMARY_VERSION, Run
from coach.studies.resources import Need
from rollout.io.versions import read_versioned

TAIL_BYTES = 256 * 1024


@dataclass(frozen=True)
class Position:
    iteration: int = 0
    device_steps: int = 0
    seconds: float = 0


@dataclass(frozen=True, eq=False)
class Trial:
    arm: str
    recipe: Recipe
    need: Need
    out: Path

    @property
    def name(self) -> str:
        return f"{self.arm}/seed-{self.recipe.seed}"

    @property
    def run(self) -> Run:
        return Run(self.out / self.name)

    @property
    def log_file(self) -> Path:
        return self.out / f"{self.name}.log"

    @property
    def recipe_file(self) -> Path:
        return self.out / f"{self.name}.yaml"

    def finished(self) -> bool:
        """Goes by the summary's counters: a run killed after its budget was raised still has the old `finished`."""
        if not self.run.summary_file.is_file():
            return False
        summary, budget = read_versioned(self.run.summary_file, SUMMARY_VERSION), self.recipe.budget.model_dump()
        latest = self.run.latest()
        if not summary.get("finished") or (latest and int(latest.name) != summary.get("iteration")):
            return False
        if self.recipe.stages:
            return True
        counters = {"iterations": "iteration", "device_steps": "device_steps", "success": "best_success"}
        pairs = [(summary.get(counter), budget.get(limit)) for limit, counter in counters.items()]
        return any(reached is not None and limit is not None and reached >= limit for reached, limit in pairs)

    def position(self) -> Position:
        """With stages, their mean, so that it ends where one stage's budget does."""
        runs = [self.run.stage(*each) for each in enumerate(stage_order(self.recipe), 1)] or [self.run]
        totals = [sum(column) / len(runs) for column in zip(*map(_last_counters, runs), strict=True)]
        return Position(int(totals[0]), int(totals[1]), totals[2] * len(runs))

    def state(self) -> str:
        if self.finished():
            return f"finished at iteration {self.position().iteration}"
        if stage := self.run.latest_stage():
            return f"resumes in {stage.folder.name}"
        latest = self.run.latest()
        return f"resumes from iteration {int(latest.name)}" if latest else "new"


def _last_counters(run: Run) -> tuple[float, float, float]:
    for line in reversed(read_tail(run.folder / METRICS_FILE).splitlines()):
        with suppress(ValueError, KeyError, TypeError):  # the last row may be half written
            row = json.loads(line)
            return int(row["iteration"]), int(row["device_steps"]), float(row["seconds"])
    return 0, 0, 0


def read_tail(path: Path, start: int = 0) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
