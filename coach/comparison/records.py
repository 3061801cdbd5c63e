"""Finds run folders, and reads what a comparison needs from each, even while it trains."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from coach.comparison.curves import Curve
from coach.comparison.inputs import InputChange, Inputs, differing_inputs, measures, read_inputs
from coach.comparison.reports import Summary, Test, stored_test
from coach.comparison.settings import Settings, algorithm_of, differing, evaluation_set, flatten_recipe, without_folders
from coach.config.schema import RECIPE_VERSION
from coach.storage.provenance import read_provenance
from coach.storage.runs import METRICS_FILE, METRICS_VERSION, RECIPE_FILE, SUMMARY_VERSION, Run
from coach.storage.upgrades import upgrade_report, upgrade_row
from rollout.errors import InputError
from rollout.io.documents import Document
from rollout.io.versions import check_version, read_versioned, reading

SUCCESS, BEST_CASE, FAULTS, CHANGED = "eval/success", "eval/best_case", "eval/faults", "inputs/changed"

Row = dict[str, float]


@dataclass(frozen=True)
class Record:
    folder: Path  # as the user reached it
    settings: Settings
    rows: list[Row]
    summary: Summary
    provenance: list[dict[str, Any]]
    came_with_critic: bool | None
    inputs: Inputs
    changes: list[InputChange]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def staged(self) -> bool:
        return bool(self.settings["continual.order"])

    @cached_property
    def study_arm(self) -> Path | None:
        """The folder of its arm, if a study trained it: that leaves a recipe beside each run."""
        folder = self.folder.resolve()
        return folder.parent if folder.name.startswith("seed-") and Path(f"{folder}.yaml").is_file() else None

    @cached_property
    def portable(self) -> Settings:
        return without_folders(self.settings, self.inputs)

    @cached_property
    def validations(self) -> list[Row]:
        return [row for row in self.rows if SUCCESS in row]

    @property
    def awaits_start(self) -> bool:
        """Whether the curve's first point, which is measured after the second, is still to come."""
        first = self.rows[0] if self.rows else {}
        measured = SUCCESS in first or FAULTS in first
        return bool(self.validations) and first.get("iteration") == 0 and not (measured or self.summary.finished)

    @property
    def start_test(self) -> Test | None:
        return (self.summary.start or {}).get(self.settings["eval.decoding"])

    def reaching(self, target: float) -> Row | None:
        return next((row for row in self.validations if row[SUCCESS] >= target), None)

    def short_of(self, target: float) -> Row | None:
        """The validation before which the target was surely not reached, whatever the faulted episodes hid."""
        rows = self.validations
        short = list(takewhile(lambda row: best_case(row) < target, rows))
        if not short:
            return None
        following = rows[min(len(short), len(rows) - 1)]
        # A policy changes only at an iteration, so none lies between two that follow each other.
        return following if following["iteration"] == short[-1]["iteration"] + 1 else short[-1]

    def hides(self, target: float) -> bool:
        """Whether faults leave it open which validation was the first to reach the target."""
        return next((row[SUCCESS] < target for row in self.validations if best_case(row) >= target), False)

    def curve(self, metric: str = SUCCESS, axis: str = "device_steps") -> Curve:
        rows = [row for row in self.rows if metric in row]
        return Curve(*(np.array([row[key] for row in rows], dtype=float) for key in (axis, metric)))


def best_case(row: Row) -> float:
    return row.get(BEST_CASE, row[SUCCESS])


def evaluation_differences(one: Record, other: Record) -> tuple[list[str], list[str]]:
    """The settings, and the inputs, by which their success rates measure different things."""
    wherever = differing([evaluation_set(run.portable) for run in (one, other)])
    keys = [key for key in differing([evaluation_set(run.settings) for run in (one, other)]) if key in wherever]
    # The inputs name the training tasks too, and those need not be the same.
    shared_only = one.staged or one.settings["tasks.train"] != other.settings["tasks.train"]
    names = differing_inputs(one.inputs, other.inputs, shared_only)
    return keys, [name for name in names if measures(name) and name not in keys]


def read_records(paths: Sequence[Path]) -> tuple[list[Record], list[str]]:
    """The runs at or under the paths, each once, and warnings about what was left out."""
    folders: dict[Path, Path] = {}
    for path in paths:
        for folder in _find_runs(path):
            folders.setdefault(folder.resolve(), folder)
    warnings: list[str] = []
    return [_read_record(folder, warnings) for folder in folders.values()], warnings


def has_stages(paths: Sequence[Path]) -> bool:
    return any(Run(folder).stages_folder.is_dir() for path in paths for folder in _find_runs(path))


def with_validations(records: Sequence[Record], paths: Sequence[Path], warnings: list[str]) -> list[Record]:
    usable = [record for record in records if record.validations and not record.awaits_start]
    for record in records:
        if not record.validations or record.awaits_start:
            lack = "has no validation of its start yet" if record.awaits_start else "has no validations"
            off = not record.settings["eval.episodes"]
            fix = "Train it again with eval.episodes above 0" if off else "Let it train first"
            if algorithm_of(record.settings).needs.offline:
                fix = "Offline runs are compared only if they have stages. coach.evaluate tests this one"
            if record.folder in paths or not usable:
                raise InputError(f"{record.folder}: {lack}, so there is no curve to compare. {fix}.")
            warnings.append(f"{record.folder} {lack}, and is left out. {fix}.")
    return usable


def _find_runs(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        cause = "is not a folder" if os.path.exists(path) else "there is no such folder"
        raise InputError(f"{path}: {cause}. Name a folder given to --out, or one that holds such folders.")
    try:
        found = list(_walk(path, set()))
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}. Name the runs one by one.") from error
    if not found:
        raise InputError(
            f"{path}: is not a run, and holds none. Name a folder with {RECIPE_FILE} and {METRICS_FILE}, or its parent."
        )
    return found


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # links may run in a circle
        return
    seen.add(folder.resolve())
    run = Run(folder)
    if run.exists() or (run.recipe_file.is_file() and (folder / METRICS_FILE).is_file()):
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            yield from _walk(child, seen)


def _read_record(folder: Path, warnings: list[str]) -> Record:
    run = Run(folder)
    rows, provenance = _read_rows(folder / METRICS_FILE, warnings), read_provenance(run)
    with reading(file := run.summary_file, "Restore the file from a copy, or delete it"):
        summary = Summary.model_validate(upgrade_report(read_versioned(file, SUMMARY_VERSION)) if file.exists() else {})
    if rows and summary.iteration is not None and summary.iteration < rows[-1].get("iteration", 0):
        summary = Summary(start=summary.start)  # the run was resumed since, so its test is of older weights
    critic = provenance[0]["model"].get("critic") if provenance else None
    settings, (inputs, changes) = _read_settings(run.recipe_file), read_inputs(run, provenance)
    if rows and summary.end is None:
        summary.end = stored_test(folder, rows[-1].get("iteration", 0), settings, inputs)
    return Record(folder, settings, rows, summary, provenance, critic, inputs, changes)


def _read_settings(path: Path) -> Settings:
    """Not through `load_recipe`: a run stays comparable where its plug-ins and models are absent."""
    document = Document(str(path))
    root = document.read(path)
    recipe = root and document.value(root, typed=True)
    with reading(path):
        return check_version(flatten_recipe(recipe), RECIPE_VERSION, path)


def _read_rows(path: Path, warnings: list[str]) -> list[Row]:
    try:
        lines = path.read_bytes().rstrip().splitlines() if path.exists() else []
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check its permissions.") from error
    rows: list[Row] = []
    for number, line in enumerate(lines, 1):
        place = f"{path}:{number}"
        try:
            record = json.loads(line)
        except ValueError as error:
            if number < len(lines):
                raise InputError(f"{place}: is not JSON. Delete the line, or restore the file from a copy.") from error
            warnings.append(f"{place} is incomplete, and is left out. The run may still be training.")
            break
        check_version(record, METRICS_VERSION, place)
        row = {key: value for key, value in record.items() if isinstance(value, int | float) and math.isfinite(value)}
        if problem := _row_problem(row, rows[-1] if rows else {}):
            raise InputError(f"{place}: {problem}. Delete the line, or restore the file from a copy.")
        rows.append(upgrade_row(row) | ({CHANGED: 1} if row.get("method/changed") else {}))
    return rows


def _row_problem(row: Row, previous: Row) -> str | None:
    for counter in ("device_steps", "seconds"):
        if counter not in row:
            return f"has no number for {counter}"
        if row[counter] < previous.get(counter, 0):
            return f"{counter} is a running total, but falls to {row[counter]}"
    if min(row.get("eval/episodes", 0), row.get(FAULTS, 0)) < 0:
        return "a count of episodes is negative"
    return None if 0 <= row.get(SUCCESS, 0) <= 1 else f"{SUCCESS} is {row[SUCCESS]}, not a share from 0 to 1"
