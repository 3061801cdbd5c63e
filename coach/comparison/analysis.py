"""Turns runs into the comparison's figures: the JSON object, from which the table and the page are drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from coach.comparison import estimates
from coach.comparison.arms import Arm, Lineup, group_arms, line_up
from coach.comparison.contest import Contest, fairness_warnings
from coach.comparison.curves import Curve, average
from coach.comparison.differences import input_differences, revision_warnings, revisions, setting_differences
from coach.comparison.estimates import Cost, Figure
from coach.comparison.notes import (
    arm_trained_on,
    by_arms,
    cause_notes,
    change_notes,
    imitation_note,
    overlap_note,
    splits_note,
)
from coach.comparison.projection import Effort, break_even
from coach.comparison.records import FAULTS, SUCCESS, Record, Row, best_case, read_records, with_validations
from coach.comparison.reports import SuccessRate
from coach.comparison.studied import with_study_options
from coach.config.comparison import ComparisonOptions
from coach.timing import DEVICE_PHASES, PHASES, shares

COMPARISON_VERSION = 1
AUDIT = {
    "audit/rank_correlation": "Rank correlation",
    "audit/regret": "Regret",
    "audit/score_regret": "Regret with the PRM",
    "audit/random_regret": "Regret of a random choice",
    "audit/overestimation": "Overestimation",
    "critic/calibration_error": "Calibration error",
    "critic/thought_spread": "Spread across thoughts",
}

_SUCCESSES = ("start_success", "final_success", "mean_success", "test_success")

Json = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    arms: list[Arm]  # in the order of figures["arms"]
    figures: Json


def compare(paths: Sequence[Path], options: ComparisonOptions, command: str) -> Comparison:
    records, warnings = read_records(paths)
    records = with_validations(records, paths, warnings)
    found, repeats = group_arms(records)
    source = "given" if options.target else "the study's"
    options = with_study_options(options, [record.folder for record in records], [arm.name for arm in found])
    lineup = line_up(found, options.subject)
    arms = lineup.arms
    target, source = (options.target, source) if options.target else default_target(arms)
    efforts = {arm: [_effort(run, target) for run in arm.runs] for arm in arms}

    def contest(cost: Callable[[Arm, Effort], Cost]) -> Contest:
        return Contest(lineup, {arm: [cost(arm, effort) for effort in efforts[arm]] for arm in arms}, target)

    def charge(arm: Arm) -> int:
        return options.label_steps if arm.uses_labels else 0

    steps = contest(lambda _, effort: effort.steps())
    charged = contest(lambda arm, effort: effort.steps(charge(arm)))
    projected = contest(lambda _, effort: effort.seconds(options.latency, options.devices))
    rivals = [efforts[arm] for arm in lineup.baselines]
    comparable = rivals and any(effort.device_steps for effort in efforts[lineup.subject])
    span, versions = _common_span(arms), revisions(arms)
    warnings += [*repeats, *fairness_warnings(lineup, target), *revision_warnings(versions), *_caveats(arms, options)]
    warnings += cause_notes(arms)

    def describe(arm: Arm) -> Json:
        with_labels = {"charge": charge(arm), "steps_to_target": charged.cost(arm), "ratio": charged.ratio(arm)}
        return {
            "name": arm.name,
            "algorithm": arm.algorithm,
            "role": _role(arm, lineup),
            "seeds": len(arm.runs),
            "reached": sum(not effort.censored for effort in efforts[arm]),
            "steps_to_target": steps.cost(arm),
            "ratio": steps.ratio(arm),
            "with_labels": with_labels if options.label_steps else None,
            "projection": {"seconds": projected.cost(arm), "ratio": projected.ratio(arm)},
            **_measurements(arm, target, span),
        }

    figures = {
        "version": COMPARISON_VERSION,
        "command": command,
        "target": target,
        "target_source": source,
        "subject": lineup.subject.name,
        **steps.outcome("efficiency_ratio"),
        "ratios_against": steps.reference.name,
        "warnings": warnings,
        "notes": [
            *by_arms({arm.name: overlap_note(arm) for arm in arms}),
            *by_arms({arm.name: splits_note(arm) for arm in arms}),
            *by_arms({arm.name: imitation_note(arm) for arm in arms}),
            *change_notes(arms),
        ],
        "with_labels": {"label_steps": options.label_steps, **charged.outcome("efficiency_ratio")}
        if options.label_steps
        else None,
        "projection": {
            "latency": options.latency,
            "devices": options.devices,
            **projected.outcome("ratio"),
            "break_even": break_even(efforts[lineup.subject], rivals, options.devices) if comparable else None,
        },
        "common_span": span,
        "arms": [describe(arm) for arm in arms],
        "settings": setting_differences(arms),
        "revisions": versions,
        "inputs": input_differences(arms),
    }
    return Comparison(arms, figures)


def default_target(arms: Sequence[Arm]) -> tuple[float, str]:
    runs = [run for arm in arms for run in arm.runs]
    budgets = {run.settings.get("budget.success") for run in runs}
    if stated := [budget for budget in budgets if budget]:
        return min(stated), "budget.success" if len(budgets) == 1 else "the lowest budget.success"
    start = median(run.validations[0][SUCCESS] for run in runs)
    peak = max(median(max(row[SUCCESS] for row in run.validations) for run in arm.runs) for arm in arms)
    if not (target := round(start + 0.75 * (peak - start), 2)):
        return 0.01, "the lowest there is, since no arm has solved more"
    return target, "three quarters of the way from the start to the best arm's peak"


def _role(arm: Arm, lineup: Lineup) -> str:
    return "subject" if arm is lineup.subject else "baseline" if arm in lineup.baselines else "other"


def _counters(run: Record, target: float) -> tuple[Row, Row, bool]:
    """The rows between which the run reached the target, and whether it is censored: then the second is its last."""
    row = run.reaching(target)
    return run.short_of(target) or {"device_steps": 0, "seconds": 0}, row or run.validations[-1], row is None


def _effort(run: Record, target: float) -> Effort:
    def until(row: Row) -> Effort:
        on_devices = sum(row.get(f"seconds/{phase}", 0) for phase in DEVICE_PHASES)
        return Effort(max(0, row["seconds"] - on_devices), row["device_steps"])

    floor, row, censored = _counters(run, target)
    return replace(until(row), censored=censored, floor=until(floor))


def _common_span(arms: Sequence[Arm]) -> list[float] | None:
    validations = [run.validations for arm in arms for run in arm.runs]
    start = max(rows[0]["device_steps"] for rows in validations)
    end = min(rows[-1]["device_steps"] for rows in validations)
    return [start, end] if start < end else None


def _measurements(arm: Arm, target: float, span: list[float] | None) -> Json:
    runs = [_run_figures(run, target, span) for run in arm.runs]
    figures: Json = {}
    for key in ("seconds_to_target", "candidates_to_target"):
        costs = [Cost(run[key], run["censored"], run["short_at"][key]) for run in runs]
        figures[key] = estimates.figure(estimates.median(costs, arm.draws))
    for key in _SUCCESSES:
        figures[key] = mean_over_seeds([run[key] for run in runs], arm.name)
    tests = [test for run in arm.runs if (test := run.summary.end) and test.success is not None]
    if len(tests) == 1 and tests[0].interval:  # no spread over seeds, but the run's own over episodes
        figures["test_success"]["interval"] = tests[0].interval
    seconds = {phase: fmean(run.rows[-1].get(f"seconds/{phase}", 0) for run in arm.runs) for phase in PHASES}
    return figures | {
        "tested": len(tests),
        "faults": {key: own for key in _SUCCESSES if (own := _faults([run["faults"].get(key) for run in runs]))},
        "trained_on": overlap.model_dump() if (overlap := arm_trained_on(arm)) else None,
        "seconds": fmean(run.rows[-1]["seconds"] for run in arm.runs),
        "time_share": shares(seconds),
        "tasks": _tasks(arm),
        "regimes": _regimes(arm),
        "audit": _audit(arm),
        "runs": runs,
    }


def _run_figures(run: Record, target: float, span: list[float] | None) -> Json:
    floor, row, censored = _counters(run, target)
    return {
        "seed": run.seed,
        "folder": run.folder.as_posix(),
        "finished": run.summary.finished,
        "censored": censored,
        **_spent(row),
        "short_at": _spent(floor),
        "device_steps": run.rows[-1]["device_steps"],
        "start_success": run.validations[0][SUCCESS],
        "final_success": run.validations[-1][SUCCESS],
        "mean_success": average(run.curve(), *span) if span else None,
        "test_success": run.summary.end.success if run.summary.end else None,
        "faults": _run_faults(run, span),
        "input_changes": [change.model_dump(exclude_none=True) for change in run.changes],
    }


def _spent(row: Row) -> Json:
    return {
        "steps_to_target": row["device_steps"],
        "seconds_to_target": row["seconds"],
        "candidates_to_target": row.get("candidates", 0) + row.get("candidates/fresh", 0),
    }


def _run_faults(run: Record, span: list[float] | None) -> Json:
    """For each success figure that the run has, its faulted episodes and its best case."""
    rows, ends = run.validations, {"start_success": 0, "final_success": -1}
    pairs = {key: (rows[index].get(FAULTS, 0), best_case(rows[index])) for key, index in ends.items()}
    if span:
        best = Curve(run.curve().x, np.array(list(map(best_case, rows))))
        used = rows[: np.searchsorted(best.x, span[1]) + 1]
        pairs["mean_success"] = sum(row.get(FAULTS, 0) for row in used), average(best, *span)
    if (test := run.summary.end) and test.success is not None:
        pairs["test_success"] = test.faults, test.at_best
    return {key: {"faults": faults, "best_case": best_of} for key, (faults, best_of) in pairs.items()}


def _faults(runs: Sequence[Json | None]) -> Json | None:
    """Their total, and the mean best case. None without any."""
    known = [run for run in runs if run]
    if not (faults := sum(run["faults"] for run in known)):
        return None
    return {"faults": faults, "best_case": fmean(run["best_case"] for run in known)}


def mean_over_seeds(values: Sequence[float | None], name: str) -> Figure:
    if not (known := [value for value in values if value is not None]):
        return estimates.no_figure()
    return estimates.figure(estimates.mean(known, estimates.resample(len(known), name)))


def _tasks(arm: Arm) -> Json:
    tests = {"start": [run.start_test for run in arm.runs], "end": [run.summary.end for run in arm.runs]}
    templates = {when: [test.templates for test in each if test] for when, each in tests.items()}
    names = dict.fromkeys(name for each in templates.values() for results in each for name in results)
    return {
        name: {when: _pool([results[name] for results in each if name in results]) for when, each in templates.items()}
        for name in names
    }


def _regimes(arm: Arm) -> Json:
    pairs: dict[str, list[tuple[SuccessRate, SuccessRate]]] = {}
    for run in arm.runs:
        if (start := run.start_test) and (end := run.summary.end):
            for regime, after in end.regimes.items():
                if (before := start.regimes.get(regime)) and None not in (before.success, after.success):
                    pairs.setdefault(regime, []).append((before, after))
    return {regime: _gain(own, arm.name) for regime, own in pairs.items()}


def _gain(pairs: Sequence[tuple[SuccessRate, SuccessRate]], name: str) -> Json:
    gains = [(after.success or 0) - (before.success or 0) for before, after in pairs]
    return {
        "start": mean_over_seeds([before.success for before, _ in pairs], name),
        "start_faults": _faults([{"faults": before.faults, "best_case": before.at_best} for before, _ in pairs]),
        "gain": mean_over_seeds(gains, name),
        "gains": gains,
        "faults": sum(before.faults + after.faults for before, after in pairs),
        "gain_range": [
            fmean((after.success or 0) - before.at_best for before, after in pairs),
            fmean(after.at_best - (before.success or 0) for before, after in pairs),
        ],
    }


def _pool(results: Sequence[SuccessRate]) -> Json | None:
    if not (planned := sum(result.planned for result in results)):
        return None
    solved, faults = sum((each.success or 0) * each.planned for each in results), sum(each.faults for each in results)
    pooled = {"success": solved / planned, "episodes": planned - faults}
    return pooled | ({"faults": faults, "best_case": (solved + faults) / planned} if faults else {})


def _audit(arm: Arm) -> Json:
    audit = {}
    for metric in AUDIT:
        if series := [values for run in arm.runs if len(values := run.curve(metric).y)]:
            first, last = (fmean(values[index] for values in series) for index in (0, -1))
            audit[metric] = {"first": first, "last": last, "mean": fmean(map(fmean, series))}
    return audit


def _caveats(arms: Sequence[Arm], options: ComparisonOptions) -> list[str]:
    caveats = []
    if options.label_steps and (unsure := [arm.name for arm in arms if arm.uses_labels is None]):
        caveats.append(f"No record says if the critic of {', '.join(unsure)} was pretrained, so no labels are charged.")
    if overlapping := [arm.name for arm in arms if arm.settings["collection.mode"] == "async"]:
        caveats.append(f"Devices overlap training in {', '.join(overlapping)}, and the projection assumes they do not.")
    if timed := [arm.name for arm in arms if any(run.settings["budget.hours"] for run in arm.runs)]:
        caveats.append(f"Runs of {', '.join(timed)} have budget.hours, so how far they got depends on their hardware.")
    return caveats
