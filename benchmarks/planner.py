"""Trains recipes/phone-planner.yaml, and reports its gain, where it asks, and whether its grounder has changed."""

import argparse
import hashlib
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from report import report
from safetensors.torch import save
from torch import nn

from coach.distributed.ranks import ALONE
from coach.recipe.loading import load_recipe
from coach.storage.runs import Run
from coach.training.session import open_session
from rollout.llm.meter import Meter


def digest(module: nn.Module) -> str:
    return hashlib.sha256(save({name: weight.data for name, weight in module.named_parameters()})).hexdigest()[:16]


def describe(test: dict[str, Any]) -> dict[str, float]:
    """In percent. `told` templates are the twins of `ask`, so they are the hardest of those that need no question."""
    rates: dict[str, list[float]] = {}
    for name, own in test["templates"].items():
        kind = name.partition(".")[0]
        rates.setdefault(f"asks_on_{kind if kind in ('ask', 'told') else 'others'}", []).append(own["ask_rate"])
    return {key: round(100 * fmean(own), 1) for key, own in ({"success": [test["success"]]} | rates).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=901)
    parser.add_argument("--save", action="store_true", help="write results/planner.json")
    arguments = parser.parse_args()
    recipe = load_recipe("phone-planner", [f"seed={arguments.seed}"])
    with (
        tempfile.TemporaryDirectory() as folder,
        open_session(recipe, Run(Path(folder)), recipe.model.name, [], ALONE, Meter()) as session,
    ):
        models = {"planner": session.agent.policy, "grounder": session.agent.grounding.grounders["tap"].network}
        digests = {name: [digest(model)] for name, model in models.items()}
        summary = session.train(lambda: False)
        for name, model in models.items():
            digests[name].append(digest(model))
    before, after = {decoding: describe(test) for decoding, test in summary["start"].items()}, describe(summary["end"])
    figures = {
        "gain_points": round(after["success"] - max(test["success"] for test in before.values()), 1),
        "grounder_unchanged": len(set(digests["grounder"])) == 1,
        "before": before,
        "after": after,
        "episodes": summary["end"]["episodes"],
        "device_steps": summary["device_steps"],
        "weights_before_and_after": digests,
        "seed": arguments.seed,
    }
    report("planner", figures, arguments.save)


if __name__ == "__main__":
    main()
