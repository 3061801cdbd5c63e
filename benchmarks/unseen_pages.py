"""Tests the runs of the study `miniwob-steps` on ten MiniWoB++ tasks that neither they nor their start trained on.

Run that study first. This resumes.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from evaluating import evaluate_once
from report import report

TASKS = {  # all need only taps and typing, and were chosen before any was played
    "variants": (
        "click-checkboxes-transfer",
        "click-collapsible-2",
        "click-tab-2-hard",
        "enter-text-dynamic",
        "login-user-popup",
    ),
    "others": ("click-button", "click-dialog-2", "click-link", "form-sequence-2", "multi-orderings"),
}
EPISODES = 60


def success(run: Path, decoding: str) -> dict[str, float]:
    """In percent, by kind of task."""
    settings = {"tasks.eval": [*TASKS["variants"], *TASKS["others"]], "eval.episodes": EPISODES}
    settings |= {"eval.decoding": decoding, "model.micro_tokens": 2500}
    by_task = evaluate_once(run, settings, f"unseen-pages-{decoding}")["templates"]
    return {kind: round(100 * fmean(by_task[name]["success"] for name in names), 1) for kind, names in TASKS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds miniwob-steps and miniwob-steps-start")
    parser.add_argument("--save", action="store_true", help="write results/unseen-pages.json")
    arguments = parser.parse_args()
    start = arguments.runs / "miniwob-steps-start"
    if not (runs := sorted(path.parent for path in arguments.runs.glob("miniwob-steps/*/seed-*/summary.json"))):
        parser.error(f"{arguments.runs} has no runs. Run: python -m coach.study miniwob-steps")
    before = {how: success(start, how) for how in ("greedy", "sampled")}
    figures: dict[str, Any] = {"start": before}
    for run in runs:
        own = success(run, "greedy")
        figures.setdefault(run.parent.name, {})[run.name] = own
    report("unseen-pages", figures | {"tasks": TASKS, "episodes": EPISODES}, arguments.save)


if __name__ == "__main__":
    main()
