"""CGL against its baselines and ablations on the phone's seven apps: runs the `continual` study, which resumes."""

import argparse
import json
from pathlib import Path
from typing import Any

from report import report, run_coach

from coach.storage.continual import MEASURES


def in_points(figure: dict[str, Any]) -> float:
    return round(100 * figure["value"], 1)


def describe(arm: dict[str, Any]) -> dict[str, Any]:
    measures = {
        name: {key: in_points(own[key]) for key in ("start", "final", "forgetting")}
        | {"least_gain": round(100 * own["least_gain"], 1)}
        for name in MEASURES
        if (own := arm["measures"].get(name))
    }
    runs = [
        {"seed": run["seed"], "order": " ".join(run["stages"])}
        | {key: round(100 * steps[key], 1) for key in ("final", "forgetting")}
        | {"matrix": [" ".join(f"{100 * value:.1f}" for value in row) for row in steps["matrix"]]}
        for run in arm["runs"]
        if (steps := run["measures"]["step_accuracy"])
    ]
    return measures | {"runs": runs}


def run_study(out: Path, *more: str) -> dict[str, Any]:
    run_coach("study", "continual", "--out", out, *more)
    return {arm["name"]: describe(arm) for arm in json.loads((out / "comparison.json").read_text())["arms"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/continual"))
    parser.add_argument("--save", action="store_true", help="write results/continual.json")
    arguments = parser.parse_args()
    arms, wordless = run_study(arguments.out), f"device.name={Path(__file__).with_name('wordless.py')}:Wordless"
    others = run_study(Path(f"{arguments.out}-wordless"), wordless, "seeds=1411", "--arms", "cgl,sft")
    arms |= {f"{name}-wordless": arm for name, arm in others.items()}
    steps = {name: arms[name]["step_accuracy"] for name in ("cgl", "sft", "grpo")}
    figures = {f"{name}_forgetting_points": own["forgetting"] for name, own in steps.items()}
    figures |= {f"{name}_final_step_accuracy": own["final"] for name, own in steps.items()}
    report("continual", figures | {"cgl_least_gain_points": steps["cgl"]["least_gain"], "arms": arms}, arguments.save)


if __name__ == "__main__":
    main()
