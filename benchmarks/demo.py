"""Trains from the demo's cold start, and tests each run's last checkpoint that lies within a budget of device steps.

Runs go to runs/demo-seeds/RECIPE/seed-N, and resume if they were stopped.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from report import report

from coach import api


def measure(recipe: str, seed: int, steps: int, episodes: int) -> dict[str, Any]:
    out = Path("runs", "demo-seeds", recipe, f"seed-{seed}")
    if not (kept := out / "within-budget.json").exists():
        api.train(recipe, {"seed": seed, "budget.device_steps": steps, "eval.episodes": 0}, out=out)
        last = [row for row in api.read_metrics(out) if row["device_steps"] <= steps][-1]
        test = api.evaluate(out / "checkpoints" / f"{last['iteration']:06d}", {"eval.episodes": episodes})
        failed = [name for name, result in test["templates"].items() if result["success"] < 0.5]
        kept.write_text(
            json.dumps({"success": test["success"], "device_steps": last["device_steps"], "failed": failed})
        )
    return json.loads(kept.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipes", nargs="+", default=["demo", "demo-ppo"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[631, 632, 633, 634, 635])
    parser.add_argument("--save", action="store_true", help="write results/demo.json")
    arguments, steps, episodes = parser.parse_args(), 600, 110
    start = api.evaluate("demo", {"eval.episodes": episodes})["success"]
    figures: dict[str, Any] = {"device_steps": steps, "test_episodes": episodes, "start": start}
    for recipe in arguments.recipes:
        runs = {seed: measure(recipe, seed, steps, episodes) for seed in arguments.seeds}
        figures[recipe] = {"success": round(fmean(run["success"] for run in runs.values()), 4), "seeds": runs}
    report("demo", figures, arguments.save)


if __name__ == "__main__":
    main()
