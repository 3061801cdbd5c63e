"""Turns runs into the comparison's figures: the JSON object, from which the table and the page are drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any

from coach.comparison import estimates
from coach.comparison.arms import Arm, Lineup, group_arms, line_up
from coach.comparison.contest import Contest, fairness_warnings
from coach.comparison.curves import average
from coach.comparison.differences import revision_warnings, revisions, setting_differences
from coach.comparison.estimates import Cost, Figure
from coach.comparison.projection import Effort, break_even
from coach.comparison.records import SUCCESS, Record, Row, SuccessRate, read_records, with_validations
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

Json = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    arms: list[Arm]  # in the order of figures["arms"]
    figures: Json


def compare(paths: Sequence[Path], options: ComparisonOptions, command: str) -> Comparison:
    records, warnings = read_records(paths)
    records = with_validations(records, paths, warnings)
    found, repeats = group_arms(records)
    lineup = line_up(found, options.subject)
    arms = lineup.arms
    target, source = (options.target, "given") if options.target else default_target(arms)
    efforts = {arm: [_effort(run, target) for run in arm.runs] for arm in arms}

    def contest(cost: Callable[[Arm, Effort], Cost]) -> Contest:
        return Contest(lineup, {arm: [cost(arm, effort) for effort in efforts[arm]] for arm in arms}, target)

    def charge(arm: Arm) -> int:
        return options.label_steps if arm.uses_labels else 0

    steps = contest(lambda _, effort: Cost(effort.device_steps, effort.censored))
    charged = contest(lambda arm, effort: Cost(effort.device_steps + charge(arm), effort.censored))
    projected = contest(lambda _, effort: effort.seconds(options.latency, options.devices))
    rivals = [efforts[arm] for arm in lineup.baselines]
    comparable = rivals and any(effort.device_steps for effort in efforts[lineup.subject])
    span, versions = _common_span(arms), revisions(arms)
    warnings += [*repeats, *fairness_warnings(lineup, target), *revision_warnings(versions), *_caveats(arms, options)]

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
    }
    return Comparison(arms, figures)


def default_target(arms: Sequence[Arm]) -> tuple[float, str]:
    runs = [run for arm in arms for run in arm.runs]
    budgets = {run.settings.get("budget.success") for run in runs}
    if stated := [budget for budget in budgets if budget]:
        return min(stated), "budget.success" if len(budgets) == 1 else "the lowest budget.success"
    start = median(run.validations[0][SUCCESS] for run in runs)
    peak = max(median(max(row[SUCCESS] for row in run.validations) for run in arm.runs) for arm in arms)
    target = max(0.01, round(start + 0.75 * (peak - start), 2))
    return target, "three quarters of the way from the start to the best arm's peak"


def _role(arm: Arm, lineup: Lineup) -> str:
    return "subject" if arm is lineup.subject else "baseline" if arm in lineup.baselines else "other"


def _counters(run: Record, target: float) -> tuple[Row, bool]:
    """The row at the target or, for a censored run, the last."""
    row = run.reaching(target)
    return row or run.rows[-1], row is None


def _effort(run: Record, target: float) -> Effort:
    row, censored = _counters(run, target)
    on_devices = sum(row.get(f"seconds/{phase}", 0) for phase in DEVICE_PHASES)
    return Effort(max(0, row["seconds"] - on_devices), row["device_steps"], censored)


def _common_span(arms: Sequence[Arm]) -> list[float] | None:
    validations = [run.validations for arm in arms for run in arm.runs]
    start = max(rows[0]["device_steps"] for rows in validations)
    end = min(rows[-1]["device_steps"] for rows in validations)
    return [start, end] if start < end else None


def _measurements(arm: Arm, target: float, span: list[float] | None) -> Json:
    runs = [_run_figures(run, target, span) for run in arm.runs]
    figures: Json = {}
    for key in ("seconds_to_target", "candidates_to_target"):
        costs = [Cost(run[key], run["censored"]) for run in runs]
        figures[key] = estimates.figure(estimates.median(costs, arm.draws))
    for key in ("start_success", "final_success", "mean_success", "test_success"):
        figures[key] = mean_over_seeds([run[key] for run in runs], arm.name)
    tests = [test for run in arm.runs if (test := run.summary.end) and test.success is not None]
    if len(tests) == 1 and tests[0].interval:  # no spread over seeds, but the run's own over episodes
        figures["test_success"]["interval"] = tests[0].interval
    seconds = {phase: fmean(run.rows[-1].get(f"seconds/{phase}", 0) for run in arm.runs) for phase in PHASES}
    return figures | {
        "tested": len(tests),
        "seconds": fmean(run.rows[-1]["seconds"] for run in arm.runs),
        "time_share": shares(seconds),
        "tasks": _tasks(arm),
        "regimes": _regimes(arm),
        "audit": _audit(arm),
        "runs": runs,
    }


def _run_figures(run: Record, target: float, span: list[float] | None) -> Json:
    row, censored = _counters(run, target)
    return {
        "seed": run.seed,
        "folder": run.folder.as_posix(),
        "finished": run.summary.finished,
        "censored": censored,
        "steps_to_target": row["device_steps"],
        "seconds_to_target": row["seconds"],
        "candidates_to_target": row.get("candidates", 0) + row.get("candidates/fresh", 0),
        "device_steps": run.rows[-1]["device_steps"],
        "start_success": run.validations[0][SUCCESS],
        "final_success": run.validations[-1][SUCCESS],
        "mean_success": average(run.curve(), *span) if span else None,
        "test_success": run.summary.end.success if run.summary.end else None,
    }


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
    pairs: dict[str, list[tuple[float, float]]] = {}
    for run in arm.runs:
        if (start := run.start_test) and (end := run.summary.end):
            for regime in (regime for regime in end.regimes if regime in start.regimes):
                if (before := start.regimes[regime].success) is not None and (
                    after := end.regimes[regime].success
                ) is not None:
                    pairs.setdefault(regime, []).append((before, after))
    return {
        regime: {
            "start": mean_over_seeds([before for before, _ in own], arm.name),
            "gain": mean_over_seeds([after - before for before, after in own], arm.name),
            "gains": [after - before for before, after in own],
        }
        for regime, own in pairs.items()
    }


def _pool(results: Sequence[SuccessRate]) -> Json | None:
    if not (episodes := sum(result.episodes for result in results)):
        return None
    return {
        "success": sum((result.success or 0) * result.episodes for result in results) / episodes,
        "episodes": episodes,
    }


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
    return caveats
