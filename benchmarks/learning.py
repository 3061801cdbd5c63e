"""Trains a recipe once per seed, and reports test success before and after, with time and peak memory.

"Before" is the better of greedy and sampled decoding. Runs go to runs/NAME-SEED, and resume if they were stopped.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from report import report


def train(recipe: str, overrides: list[str], out: Path) -> dict[str, Any]:
    cost_file = out / "cost.json"
    if not cost_file.exists():
        whole, started = not out.exists(), time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "coach.train", recipe, *overrides, "--out", out], stdout=sys.stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{out} did not finish")
        cost = {
            "minutes": round((time.perf_counter() - started) / 60, 1),
            "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
        }
        cost_file.write_text(json.dumps(cost if whole else {}))  # a resumed run's time would mislead
    summary = json.loads((out / "summary.json").read_text())
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    starts, end = summary["start"], summary["end"]
    return json.loads(cost_file.read_text()) | {
        "before": max(start["success"] for start in starts.values()),
        "before_by_decoding": {decoding: start["success"] for decoding, start in starts.items()},
        "after": end["success"],
        "episodes": end["episodes"],
        "device_steps": summary["device_steps"],
        "templates": {
            name: [
                round(max(start["templates"][name]["success"] for start in starts.values()), 3),
                round(result["success"], 3),
            ]
            for name, result in end["templates"].items()
        },
        "validation": [[row["device_steps"], row["eval/success"]] for row in rows if "eval/success" in row],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--name", help="of the runs and the result (default: learning-RECIPE)")
    parser.add_argument("--save", action="store_true", help="write results/NAME.json")
    arguments = parser.parse_args()
    name = arguments.name or f"learning-{Path(arguments.recipe).stem}"
    runs = {
        seed: train(arguments.recipe, [*arguments.overrides, f"seed={seed}"], Path("runs", f"{name}-{seed}"))
        for seed in arguments.seeds
    }
    before, after = (round(fmean(run[when] for run in runs.values()), 4) for when in ("before", "after"))
    report(
        name,
        {"before": before, "after": after, "gain_points": round(100 * (after - before), 1), "seeds": runs},
        arguments.save,
    )


if __name__ == "__main__":
    main()
