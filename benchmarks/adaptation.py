"""Few-shot adaptation by RL: `coach.adapt` from the generalisation study's SSMA runs to each held-out app.

Run `python benchmarks/unseen.py --arms ssma` first. It resumes.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from report import report, run_coach

from coach.tasks.holding import NEW_APP, OLD_APPS

APPS = ("school", "music")
TUNED = {("seed-1402", "music"), ("seed-1403", "school")}  # the settings were chosen on these, so they are left out
SEED_OFFSET = 100


def adapt(run: Path, app: str, out: Path) -> dict[str, Any]:
    """In percent. "Before" is the better of greedy and sampled decoding, and "after" is greedy."""
    seed, folder = int(run.name.removeprefix("seed-")) + SEED_OFFSET, out / app / run.name
    options = ["--app", app, "-k", 8, "--recipe", "phone-adapt", "--out", folder]
    run_coach("adapt", run, f"seed={seed}", f"split.seed={seed}", *options)
    summary = json.loads((folder / "summary.json").read_text())
    figures: dict[str, Any] = {"app": app, "seed": seed, "device_steps": summary["device_steps"]}
    for regime in (NEW_APP, OLD_APPS):
        before, after = (
            max(each["regimes"][regime]["success"] for each in summary["start"].values()),
            summary["end"]["regimes"][regime],
        )
        figures[regime] = {
            "before": round(100 * before, 1),
            "after": round(100 * after["success"], 1),
            "episodes": after["episodes"],
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/generalisation/ssma"))
    parser.add_argument("--out", type=Path, default=Path("runs/adaptation"))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--save", action="store_true", help="write results/adaptation.json")
    arguments = parser.parse_args()
    if not (runs := sorted(path.parent for path in arguments.runs.glob("seed-*/summary.json"))):
        parser.error(f"{arguments.runs} has no runs. Run: python benchmarks/unseen.py --arms ssma")
    pairs = [(run, app) for run, app in product(runs, APPS) if (run.name, app) not in TUNED]
    with ThreadPoolExecutor(arguments.jobs) as threads:
        results = list(threads.map(lambda pair: adapt(*pair, arguments.out), pairs))
    gains = {
        name: round(fmean(each[regime]["after"] - each[regime]["before"] for each in results), 1)
        for name, regime in (("gain_points", NEW_APP), ("old_apps_points", OLD_APPS))
    }
    report("adaptation", gains | {"runs": results}, arguments.save)


if __name__ == "__main__":
    main()
