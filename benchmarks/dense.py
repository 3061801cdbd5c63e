"""Five algorithms for one planner: runs the `dense` study, which resumes, and counts what each needs to the target.

An update is one iteration, which is 24 episodes in every arm. The critic's warm-up counts too.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean, median
from typing import Any

from report import report, run_coach

from coach.recipe.loading import load_recipe


def describe_run(folder: Path) -> dict[str, Any]:
    rows = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    target = load_recipe(folder / "recipe.yaml").budget.success
    last = next((row for row in rows if row["eval/success"] >= target), rows[-1])
    return {
        "reached": last["eval/success"] >= target,  # if not, the two counts are lower bounds
        "updates": last["iteration"],
        "device_steps": last["device_steps"],
        "test": round(100 * json.loads((folder / "summary.json").read_text())["end"]["success"], 1),
        "validation": " ".join(f"{100 * row['eval/success']:.0f}" for row in rows),
    }


def describe_arm(folder: Path) -> dict[str, Any]:
    runs = {path.parent.name: describe_run(path.parent) for path in sorted(folder.glob("seed-*/summary.json"))}
    medians = {key: median(run[key] for run in runs.values()) for key in ("updates", "device_steps")}
    reached, test = sum(run["reached"] for run in runs.values()), fmean(run["test"] for run in runs.values())
    return medians | {"reached": reached, "test": round(test, 1), "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/dense"))
    parser.add_argument("--save", action="store_true", help="write results/dense.json")
    arguments = parser.parse_args()
    run_coach("study", "dense", "--out", arguments.out)
    arms = {
        name: describe_arm(arguments.out / name) for name in ("terminal-ppo", "dense-ppo", "gigpo", "gigppo", "ssma")
    }
    figures = {
        "terminal_over_dense_updates": round(arms["terminal-ppo"]["updates"] / arms["dense-ppo"]["updates"], 2),
        "gigppo_over_dense_updates": round(arms["gigppo"]["updates"] / arms["dense-ppo"]["updates"], 2),
        "fewest_device_steps": min(arms, key=lambda name: arms[name]["device_steps"]),
    }
    report("dense", figures | {"arms": arms}, arguments.save)


if __name__ == "__main__":
    main()
