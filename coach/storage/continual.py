"""continual.json: every stage's test, before any training and after each stage."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from coach.storage.upgrades import upgrade_report
from coach.tables import table
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading

CONTINUAL_VERSION = 1
MEASURES = {
    "success": "Success",
    "step_accuracy": "Step accuracy",
    "later_step_accuracy": "Accuracy after the first step",
    "episode_accuracy": "Episode accuracy",
}


Matrix = Sequence[Sequence[float]]  # row i is from after stage i, row 0 from before any. Column k tests stage k + 1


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
    with reading(path, "Restore it, or delete it and resume the run to test its stages again"):
        matrices = Matrices.model_validate(upgrade_report(read_versioned(path, CONTINUAL_VERSION)))
        count, values = (
            len(matrices.stages),
            [cell.get(m) or 0 for row in matrices.tests for cell in row for m in MEASURES],
        )
        if len(matrices.tests) > count + 1 or any(len(row) != count for row in matrices.tests):
            raise ValueError("its tests do not match its stages")
        if not all(0 <= value <= 1 for value in values):
            raise ValueError("a measure is not a share from 0 to 1")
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
    if faults := sum(cell.get("faults", 0) for row in matrices.tests for cell in row):
        yield f"  {faults} test episodes faulted, and count as unsolved."
    yield "  Each stage is tested on the tasks that it trained on, with other instances."


def final(matrix: Matrix) -> float:
    """The last row's mean over the stages learnt so far."""
    return fmean(matrix[-1][: len(matrix) - 1])


def forgetting(matrix: Matrix) -> float | None:
    """The mean change of the earlier stages since each was learnt: negative for a loss."""
    changes = [matrix[-1][k] - matrix[k + 1][k] for k in range(len(matrix) - 2)]
    return fmean(changes) if changes else None


def gains(matrix: Matrix) -> list[float]:
    """What each stage added on its own test."""
    return [matrix[k + 1][k] - matrix[k][k] for k in range(len(matrix) - 1)]
