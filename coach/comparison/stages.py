"""Compares runs with stages: what each arm ends at, and what it forgets."""

from collections.abc import Sequence
from statistics import fmean

from coach.comparison.analysis import COMPARISON_VERSION, Json, mean_over_seeds
from coach.comparison.arms import Arm, group_arms
from coach.comparison.inputs import differing_inputs, measures
from coach.comparison.notes import by_arms, change_notes, describe_trained_on, trained_on
from coach.comparison.records import Record
from coach.comparison.reports import Test
from coach.comparison.settings import differing, evaluation_set
from coach.comparison.wording import Cell, Table, cell, columns, faulted, noted, percent, points, wrap
from coach.config.fields import under
from coach.storage.continual import MEASURES, read_matrices
from coach.storage.runs import Run
from rollout.errors import InputError
from rollout.io.versions import reading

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
    kept = {record.folder for record in usable}
    warnings += [f"{r.folder} has not finished a stage, and is left out." for r in records if r.folder not in kept]
    warnings += [
        f"{run['folder']} has learnt {run['learnt']} of its {len(run['stages'])} stages, and is left out of the means."
        for run in runs.values()
        if 0 < run["learnt"] < len(run["stages"])
    ]
    if len({frozenset(tuple(runs[run.folder]["stages"]) for run in arm.runs) for arm in arms}) > 1:
        warnings.append("The arms do not all have the same orders of stages, and forgetting depends on the order.")
    if differing([{"model": record.portable["model.name"]} for record in usable]):
        warnings.append("The runs start from different models.")
    tests = [_tested_on(record, runs[record.folder]["stages"]) for record in usable]
    inputs = {name for arm in arms for name in differing_inputs(arms[0].typical.inputs, arm.typical.inputs, True)}
    if keys := differing(tests) + sorted(filter(measures, inputs)):
        warnings.append(f"The runs may be tested on different things, since these differ: {', '.join(keys)}.")
    described = [_arm(arm, [runs[run.folder] for run in arm.runs]) for arm in arms]
    overlaps = {arm.name: trained_on([test for run in arm.runs for test in _tests(run)]) for arm in arms}
    notes = by_arms({name: describe_trained_on("Tests", own) for name, own in overlaps.items()}) + change_notes(arms)
    return {"version": COMPARISON_VERSION, "command": command, "arms": described, "warnings": warnings, "notes": notes}


def tables(figures: Json) -> dict[str, Table]:
    """By measure."""

    def row(own: Json | None) -> list[Cell]:
        if not own:
            return [Cell("-")] * 4
        start, least = cell(own["start"], percent, spread=False), Cell(points(own["least_gain"]))
        final, faults = cell(own["final"], percent), own.get("faults", {})
        lost = noted(cell(own["forgetting"], points), f"{faults['all']} faulted in all tests" if faults else "")
        return [noted(start, faulted(faults.get("start"))), noted(final, faulted(faults.get("final"))), lost, least]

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
    blocks.append(wrap(*figures["notes"]))
    return "\n\n".join(filter(None, [*blocks, wrap(*(f"Warning: {warning}" for warning in figures["warnings"]))]))


def _tested_on(record: Record, stages: Sequence[str]) -> Json:
    def picks_tests(key: str) -> bool:
        _, stage, own = key.split(".", 2) if key.count(".") > 1 and key.startswith("stages.") else ("", "", key)
        return stage in ("", *stages) and under(own, ("tasks", "data")) and own not in _TRAINING_ONLY

    return evaluation_set(record.portable) | {key: value for key, value in record.portable.items() if picks_tests(key)}


def _run(record: Record) -> Json:
    matrices = read_matrices(Run(record.folder).continual_file)
    described = {"seed": record.seed, "folder": record.folder.as_posix(), "stages": matrices.stages}
    figures = matrices.figures()
    if "success" in figures and any(test.faults for test in _tests(record)):
        figures["success"] |= {
            "faults": [[each.get("faults", 0) for each in row] for row in matrices.tests],
            "best_case": [[each.get("best_case", each["success"]) for each in row] for row in matrices.tests],
        }
    return described | {"learnt": len(matrices.tests) - 1, "measures": figures}


def _tests(record: Record) -> list[Test]:
    with reading(path := Run(record.folder).continual_file):
        return [Test.model_validate({"episodes": 0} | cell) for row in read_matrices(path).tests for cell in row]


def _faults(runs: Sequence[Json]) -> Json:
    """Of the runs' figures for success."""

    def at(row: int) -> Json:
        best = fmean(fmean(run["best_case" if "faults" in run else "matrix"][row]) for run in runs)
        return {"faults": sum(sum(run["faults"][row]) for run in faulty), "best_case": best}

    faulty = [run for run in runs if "faults" in run]
    total = sum(sum(row) for run in faulty for row in run["faults"])
    return {"faults": {"start": at(0), "final": at(-1), "all": total}} if faulty else {}


def _arm(arm: Arm, runs: Sequence[Json]) -> Json:
    whole, means = [run["measures"] for run in runs if run["learnt"] == len(run["stages"])], {}
    for measure in MEASURES:
        if own := [each[measure] for each in whole if measure in each]:
            means[measure] = {
                "start": mean_over_seeds([fmean(each["matrix"][0]) for each in own], arm.name),
                **{key: mean_over_seeds([each[key] for each in own], arm.name) for key in ("final", "forgetting")},
                "least_gain": min(min(each["gains"]) for each in own),
                **_faults(own),
            }
    return {"name": arm.name, "algorithm": arm.algorithm, "seeds": len(whole), "measures": means, "runs": runs}
