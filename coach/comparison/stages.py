"""Compares runs with stages: what each arm ends at, and what it forgets."""

from collections.abc import Sequence
from statistics import fmean

from coach.comparison.analysis import COMPARISON_VERSION, Json, mean_over_seeds
from coach.comparison.arms import Arm, group_arms
from coach.comparison.records import Record
from coach.comparison.settings import differing, evaluation_set
from coach.comparison.wording import Cell, Table, cell, columns, percent, points, wrap
from coach.config.fields import under
from coach.storage.continual import MEASURES, read_matrices
from coach.storage.runs import Run
from rollout.errors import InputError

_TRAINING_ONLY = ("data.episodes", "tasks.train_steps")


def compare_stages(records: Sequence[Record], command: str) -> Json:
    if plain := next((record for record in records if not record.staged), None):
        raise InputError(f"{plain.folder}: has no stages, and other runs here have. Compare the two kinds apart.")
    runs = {record.folder: _run(record) for record in records if Run(record.folder).continual_file.exists()}
    usable = [record for record in records if runs.get(record.folder, {}).get("measures")]
    if not usable:
        raise InputError(
            f"{records[0].folder}: has not finished a stage, so there is nothing to compare. Let it train."
        )
    arms, warnings = group_arms(usable)
    warnings += [f"{r.folder} has not finished a stage, and is left out." for r in records if r not in usable]
    warnings += [
        f"{run['folder']} has learnt {run['learnt']} of its {len(run['stages'])} stages, and is left out of the means."
        for run in runs.values()
        if 0 < run["learnt"] < len(run["stages"])
    ]
    if len({frozenset(tuple(runs[run.folder]["stages"]) for run in arm.runs) for arm in arms}) > 1:
        warnings.append("The arms do not all have the same orders of stages, and forgetting depends on the order.")
    if differing([{"model": record.settings["model.name"]} for record in usable]):
        warnings.append("The runs start from different models.")
    tests = [_tested_on(record, runs[record.folder]["stages"]) for record in usable]
    if keys := differing(tests):
        warnings.append(f"The runs may be tested on different things, since these differ: {', '.join(keys)}.")
    described = [_arm(arm, [runs[run.folder] for run in arm.runs]) for arm in arms]
    return {"version": COMPARISON_VERSION, "command": command, "arms": described, "warnings": warnings}


def tables(figures: Json) -> dict[str, Table]:
    """By measure."""

    def row(own: Json | None) -> list[Cell]:
        if not own:
            return [Cell("-")] * 4
        start, least = cell(own["start"], percent, spread=False), Cell(points(own["least_gain"]))
        return [start, cell(own["final"], percent), cell(own["forgetting"], points), least]

    return {
        measure: Table(
            [f"{title} at start", "At end", "Forgetting", "Least gain of a stage"],
            [row(arm["measures"].get(measure)) for arm in figures["arms"]],
        )
        for measure, title in MEASURES.items()
        if any(measure in arm["measures"] for arm in figures["arms"])
    }


def render_text(figures: Json) -> str:
    names = [arm["name"] for arm in figures["arms"]]
    blocks = [
        wrap("Means over seeds, with 95% intervals if there are several. Forgetting is in points, negative for a loss.")
    ]
    blocks += [columns(names, table) for table in tables(figures).values()]
    return "\n\n".join(filter(None, [*blocks, wrap(*(f"Warning: {warning}" for warning in figures["warnings"]))]))


def _tested_on(record: Record, stages: Sequence[str]) -> Json:
    def picks_tests(key: str) -> bool:
        _, stage, own = key.split(".", 2) if key.count(".") > 1 and key.startswith("stages.") else ("", "", key)
        return stage in ("", *stages) and under(own, ("tasks", "data")) and own not in _TRAINING_ONLY

    return evaluation_set(record.settings) | {key: value for key, value in record.settings.items() if picks_tests(key)}


def _run(record: Record) -> Json:
    matrices = read_matrices(Run(record.folder).continual_file)
    described = {"seed": record.seed, "folder": record.folder.as_posix(), "stages": matrices.stages}
    return described | {"learnt": len(matrices.tests) - 1, "measures": matrices.figures()}


def _arm(arm: Arm, runs: Sequence[Json]) -> Json:
    whole, measures = [run["measures"] for run in runs if run["learnt"] == len(run["stages"])], {}
    for measure in MEASURES:
        if own := [each[measure] for each in whole if measure in each]:
            measures[measure] = {
                "start": mean_over_seeds([fmean(each["matrix"][0]) for each in own], arm.name),
                **{key: mean_over_seeds([each[key] for each in own], arm.name) for key in ("final", "forgetting")},
                "least_gain": min(min(each["gains"]) for each in own),
            }
    return {"name": arm.name, "algorithm": arm.algorithm, "seeds": len(whole), "measures": measures, "runs": runs}
