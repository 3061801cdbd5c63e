"""Summaries and evaluations as text."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from coach.evaluation.diagnosis import MANY_INVALID
from coach.tables import table
from coach.tasks.taskset import describe_overlap
from rollout.actions import Finish, action_to_json
from rollout.llm.meter import describe_usage
from rollout.types import Episode

Report = Mapping[str, Any]

GROUPS = {"templates": "Template", "apps": "App", "difficulties": "Difficulty", "regimes": "Regime", "splits": "Split"}


def describe_success(report: Report) -> str:
    if "step_accuracy" in report:
        whole = f"{report['episode_accuracy']:.1%} of {report['episodes']} whole episodes"
        return f"{report['step_accuracy']:.1%} of {report['steps']} steps, and {whole}"
    if report["success"] is None:
        return f"no episode had an outcome, and {report['faults']} faulted"
    (low, high), faults = report["interval"], report["faults"]
    text = f"{report['success']:.1%} of {report['episodes'] + faults} episodes (95% interval {low:.0%} to {high:.0%})"
    return f"{text}. {faults} faulted, so at best {report['best_case']:.1%}" if faults else text


def describe_summary(summary: Report, out: Path) -> Iterator[str]:
    yield f"Trained to iteration {summary['iteration']} with {summary['device_steps']} device steps, in {out}."
    if shares := summary.get("time_share"):
        yield "  time: " + ", ".join(f"{phase} {share:.0%}" for phase, share in shares.items())
    if faults := summary.get("faults"):
        yield "  faults: " + ", ".join(f"{count} on {device}" for device, count in faults.items())
    start, end = summary["start"] or {}, summary["end"]
    for when, report in [*(("before", report) for report in start.values()), ("after", end)]:
        if report and len(report.get("regimes", ())) < 2:  # a mean over regimes would say nothing
            yield f"  test {_measure(report)} {when + ', ' + report['decoding'] + ':':17}{describe_success(report)}"
    for key in ("regimes", "splits"):
        if end and end.get(key):
            yield from table(_gains(start.get(end["decoding"], {}).get(key, {}), end, key))
    yield from (f"  {line}" for line in describe_trained_on(end or next(iter(start.values()), {})))
    if (check := summary.get("validation")) and "auroc" in check:
        figures = f"accuracy {check['accuracy']:.1%}, AUROC {check['auroc']:.3f}"
        yield f"  PRM on {check['labels']} held-out labels: {figures}"
    yield from _notes(summary)


def describe_evaluation(report: Report) -> Iterator[str]:
    for key, title in GROUPS.items():
        if len(report.get(key, ())) > (key not in ("templates", "regimes")):
            cells = {name: _cells(own) | _asking(own, report) for name, own in report[key].items()}
            yield from table([[title, *next(iter(cells.values()))], *([n, *own.values()] for n, own in cells.items())])
            yield ""
    yield f"{report['split'].capitalize()} {_measure(report)}, {report['decoding']}: {describe_success(report)}"
    if len(report.get("pass_at", ())) > 1:
        yield ", ".join(f"pass@{k} {_percent(share)}" for k, share in report["pass_at"].items())
    if wavering := Counter(each["template"] for each in report.get("unstable", ())):
        listed = ", ".join(f"{count} of {template}" for template, count in wavering.most_common())
        yield f"These instances passed only in some attempts: {listed}."
    if report.get("mean_score") != report.get("success"):
        yield f"Mean score, with partial credit: {report['mean_score']:.1%}"
    if (invalid := report.get("invalid_rate", 0)) >= MANY_INVALID:
        fix = "Check format.name, that format.args keeps its prompt, and collection.max_tokens"
        yield f"Warning: {invalid:.0%} of replies do not parse. {fix}."
    if report.get("solved_at_reset"):
        yield f"{report['solved_at_reset']} episodes were solved as they started."
    yield from describe_trained_on(report)
    if report.get("left_out"):
        yield f"{report['left_out']} steps have no instruction, and are left out."
    yield from _notes(report)
    if stored := report.get("stored"):
        yield f"The report and its episodes are in {stored}."


def describe_trained_on(report: Report) -> Iterator[str]:
    """A split's regimes say this by their names."""
    if report.get("overlap", {}).get("templates") and not report.get("regimes"):
        yield describe_overlap(report["overlap"], len(report["templates"]))


def play_report(episode: Episode, out: Path) -> Report:
    actions = [step.chosen.device_action for step in episode.steps]
    return {
        "task": asdict(episode.task),
        "actions": [action and action_to_json(action) for action in actions],
        "end": episode.end,
        "answer": next((action.answer for action in actions if isinstance(action, Finish)), ""),
        "success": episode.outcome and episode.outcome.success,
        "fault": episode.fault,
        "refusals": episode.refusals,
        "out": str(out),
    }


def describe_play(report: Report) -> Iterator[str]:
    ends = {"finished": "Finished", "out_of_steps": "Ran out of steps", "faulted": "Stopped by a fault"}
    verdicts = {True: "It succeeded.", False: "It failed.", None: "Nothing here can judge that instruction."}
    yield from (f"Refused: {reason}" for reason in report["refusals"])
    yield f"{ends[report['end']]} at step {len(report['actions'])}. {report['fault'] or verdicts[report['success']]}"
    if report["answer"]:
        yield f"Answer: {json.dumps(report['answer'], ensure_ascii=False)}"
    yield f"To see it, run: python -m coach.view {shlex.quote(report['out'])}"


def _cells(report: Report) -> dict[str, str]:
    interval = "{:.0%} to {:.0%}".format(*report["interval"]) if report["interval"] else "-"
    if "step_accuracy" in report:
        right = {f"Right {kind}s": _percent(report[f"{kind}_accuracy"]) for kind in ("type", "episode")}
        return {"Steps": str(report["steps"]), "Right": _percent(report["step_accuracy"]), "95%": interval} | right
    return {
        "Episodes": str(report["episodes"] + report["faults"]),
        "Success": _percent(report["success"]),
        "95%": interval,
        **{f"pass@{k}": _percent(share) for k, share in list(report["pass_at"].items())[1:][-1:]},
        "Steps": "-" if report["mean_steps"] is None else f"{report['mean_steps']:.1f}",
        "Side effects": _percent(report["side_effect_rate"]),
        "Faults": str(report["faults"]),
    }


def _asking(own: Report, whole: Report) -> dict[str, str]:
    return {"Asked": _percent(own["ask_rate"])} if whole.get("ask_rate") else {}


def _gains(before: Mapping[str, Report], end: Report, key: str) -> list[list[str]]:
    measure, counted = ("step_accuracy", "Steps") if "step_accuracy" in end else ("success", "Episodes")
    rows = [[f"Test {_measure(end)}, {end['decoding']}", counted, "Before", "After", "95% of after", "Gain"]]
    for name, after in end[key].items():
        old, new = before.get(name, {}).get(measure), after[measure]
        gain = "-" if old is None or new is None else f"{100 * (new - old):+.1f}"
        cells = _cells(after)
        rows.append([name, cells[counted], _percent(old), _percent(new), cells["95%"], gain])
    return rows


def _measure(report: Report) -> str:
    return "step accuracy" if "step_accuracy" in report else "success"


def _notes(report: Report) -> Iterator[str]:
    if usage := report.get("judge_usage"):
        yield f"  LLMs: {describe_usage(usage)}"
    yield from (f"Warning: {warning}" for warning in report.get("warnings", ()))


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
