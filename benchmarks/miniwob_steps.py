"""SmolLM2 on multi-step MiniWoB++: test success before and after each recipe's RL, in all and by task.

All runs share one start, whose success is the better of greedy and sampled decoding. They go to runs/miniwob-steps-*,
and resume if they were stopped.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from report import report

from coach import api
from coach.recipe.loading import load_recipe

START, EPISODES = Path("runs/miniwob-steps-start"), 100


def test(run: Path, decoding: str = "greedy") -> dict[str, Any]:
    if not (kept := run / f"test-{decoding}.json").exists():
        kept.write_text(json.dumps(api.evaluate(run, {"eval.episodes": EPISODES, "eval.decoding": decoding})))
    found = json.loads(kept.read_text())
    tasks = {name: result["success"] for name, result in found["templates"].items()}
    return {"success": found["success"], "faults": found["faults"], "tasks": tasks}


def train(recipe: str, seed: int) -> dict[str, Any]:
    model = load_recipe(recipe).model.model_dump(exclude_defaults=True) | {"name": START.resolve()}
    settings = {f"model.{key}": value for key, value in model.items()} | {"seed": seed, "eval.episodes": 0}
    summary = api.train(recipe, settings, out=(out := Path("runs", f"{recipe}-{seed}")))
    return test(out) | {
        "device_steps": summary["device_steps"],
        "minutes": round(summary["seconds"] / 60, 1),
        "training_success": [row["train/success"] for row in api.read_metrics(out)[1:]],
    }


def gains(starts: list[dict[str, Any]], runs: dict[int, dict[str, Any]]) -> dict[str, Any]:
    before, after = max(start["success"] for start in starts), fmean(run["success"] for run in runs.values())
    tasks = {
        name: [max(start["tasks"][name] for start in starts), fmean(run["tasks"][name] for run in runs.values())]
        for name in starts[0]["tasks"]
    }
    return {"gain_points": round(100 * (after - before), 1), "after": round(after, 4), "tasks": tasks, "seeds": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[811, 812, 813], help="of SSMA")
    parser.add_argument("--ppo-seeds", type=int, nargs="*", default=[811, 812, 813])
    parser.add_argument("--save", action="store_true", help="write results/miniwob-steps.json")
    arguments = parser.parse_args()
    if not (START / "test-greedy.json").exists():
        api.train("miniwob-steps-start", out=START)
    ssma = {seed: train("miniwob-steps", seed) for seed in arguments.seeds}
    ppo = {seed: train("miniwob-steps-ppo", seed) for seed in arguments.ppo_seeds}
    starts = {decoding: test(START, decoding) for decoding in ("greedy", "sampled")}
    figures = gains(list(starts.values()), ssma) if ssma else {}
    figures |= {"ppo": gains(list(starts.values()), ppo)} if ppo else {}
    report("miniwob-steps", figures | {"start": starts, "test_episodes": EPISODES}, arguments.save)


if __name__ == "__main__":
    main()
