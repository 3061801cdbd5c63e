"""continual.json: every stage's test, before any training and after each stage."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from coach.continual.measures import final, forgetting, gains
from coach.reporting import table
from rollout.errors import InputError
from rollout.store import write_text
from rollout.versions import read_versioned

CONTINUAL_VERSION = 1
MEASURES = {
    "success": "Success",
    "step_accuracy": "Step accuracy",
    "later_step_accuracy": "Accuracy after the first step",
    "episode_accuracy": "Episode accuracy",
}


class Matrices(BaseModel):
    stages: list[str]  # in the order in which they are learnt
    tests: list[list[dict[str, Any]]] = []

    @property
    def measures(self) -> list[str]:
        cells = [cell for row in self.tests for cell in row]
        return [name for name in MEASURES if cells and all(cell.get(name) is not None for cell in cells)]

    def matrix(self, measure: str) -> list[list[float]]:
        return [[cell[measure] for cell in row] for row in self.tests]

    def figures(self) -> dict[str, dict[str, Any]]:
        matrices = {measure: self.matrix(measure) for measure in self.measures if self.tests[1:]}
        return {
            measure: {"final": final(own), "forgetting": forgetting(own), "gains": gains(own), "matrix": own}
            for measure, own in matrices.items()
        }


def write_matrices(matrices: Matrices, path: Path) -> None:
    record = {"version": CONTINUAL_VERSION, "stages": matrices.stages, "measures": matrices.figures()}
    write_text(path, json.dumps(record | {"tests": matrices.tests}, indent=1) + "\n")


def read_matrices(path: Path) -> Matrices:
    damaged = InputError(f"{path}: is damaged. Restore it, or delete it and resume the run to test its stages again.")
    try:
        matrices = Matrices.model_validate(read_versioned(path, CONTINUAL_VERSION))
    except ValidationError as error:
        raise damaged from error
    values = [cell.get(name) or 0 for row in matrices.tests for cell in row for name in MEASURES]
    if len(matrices.tests) > len(matrices.stages) + 1 or any(
        len(row) != len(matrices.stages) for row in matrices.tests
    ):
        raise damaged
    if not all(isinstance(value, int | float) and 0 <= value <= 1 for value in values):
        raise damaged
    return matrices


def describe_matrices(matrices: Matrices) -> Iterator[str]:
    """The first measure's matrix, and every measure's figures."""
    for index, (measure, own) in enumerate(matrices.figures().items()):
        if not index:
            names = ["at the start", *(f"after {stage}" for stage in matrices.stages)]
            rows = [[name, *(f"{value:.1%}" for value in row)] for name, row in zip(names, own["matrix"], strict=False)]
            yield from table([[MEASURES[measure], *matrices.stages], *rows])
        lost = "" if own["forgetting"] is None else f", forgetting {100 * own['forgetting']:+.1f} points"
        yield f"  {MEASURES[measure]}: {own['final']:.1%} at the end{lost}"
