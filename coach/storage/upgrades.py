"""Reads earlier figures as today's. Success once left faulted episodes out, and such a figure has no best case."""

from collections.abc import Mapping, Sequence
from typing import Any


def upgrade_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row of metrics."""
    validation = {name.removeprefix("eval/"): value for name, value in row.items() if name.startswith("eval/")}
    return dict(row) | {f"eval/{name}": value for name, value in upgrade_report(validation).items()}


def upgrade_best(progress: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A summary or a checkpoint's state, with the success that today's `rows` give its best iteration."""
    best = next((row for row in rows if row["iteration"] == progress.get("best_iteration")), {})
    return {**progress, "best_success": best["eval/success"]} if best.get("eval/faults") else dict(progress)


def upgrade_report(report: Any) -> Any:
    """An evaluation's report, or anything that holds some, such as a summary."""
    if isinstance(report, list):
        return list(map(upgrade_report, report))
    if not isinstance(report, dict):
        return report
    report = {key: upgrade_report(value) for key, value in report.items()}
    success, judged, faults = figures = [report.get(key) for key in ("success", "episodes", "faults")]
    if "best_case" in report or not all(isinstance(figure, int | float) for figure in figures):
        return report
    if not faults:
        return report | {"best_case": success}
    share = judged / (judged + faults)
    report |= {"success": success * share, "best_case": success * share + 1 - share}
    if isinstance(ends := report.get("interval"), list):
        report["interval"] = [ends[0] * share, ends[1] * share + 1 - share]
    return report
