"""One heat in the search for TRL's fastest settings: the best so far against each other value of some options.

peers.py uses the last saved heat's winner. Heats are judged in CPU seconds, so they need no idle machine.
"""

import argparse
import json
from dataclasses import asdict, replace
from functools import partial
from statistics import median
from typing import Any

from report import RESULTS, report
from trl_side import Settings, run_trl
from workload import WORKLOADS, Workload, interleave

OPTIONS: dict[str, tuple[Any, ...]] = {
    "batch": (1, 2, 8, 32),
    "generate_together": (True, False),
    "checkpointing": (False, True),
    "attention": ("sdpa", "eager"),
    "cache": (None, "static"),
    "compile": (False, True),
}


def best_settings(model: str) -> Settings:
    return Settings(**_saved(model)["best"])


def rivals(best: Settings, option: str, workload: Workload) -> list[Settings]:
    """The settings that differ from the best in this option, and can make a difference."""
    if option == "generate_together" and workload.screens == 1:
        return []
    others = [replace(best, **{option: value}) for value in OPTIONS[option] if value != getattr(best, option)]
    return [each for each in others if each.batch <= workload.n * (workload.screens if each.generate_together else 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=WORKLOADS)
    parser.add_argument("options", nargs="+", choices=OPTIONS)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--warm-up", type=int, default=1, help="rounds that do not count. Compiling needs one")
    parser.add_argument("--save", action="store_true", help="add the heat to results/trl-tuning-MODEL.json")
    arguments = parser.parse_args()
    workload, best = WORKLOADS[arguments.model], best_settings(arguments.model)

    field = [best, *(each for option in arguments.options for each in rivals(best, option, workload))]
    sides = {settings: partial(run_trl, workload, settings) for settings in field}
    laps = interleave(sides, arguments.rounds, arguments.warm_up)
    seconds = {settings: median(lap.cpu_seconds for lap in own) for settings, own in laps.items()}
    trials = [
        asdict(settings) | {"cpu_seconds": round(value, 2), "peak_mb": round(laps[settings][-1].peak_mb)}
        for settings, value in seconds.items()
    ]
    heat = {"options": arguments.options, "rounds": arguments.rounds, "warm_up": arguments.warm_up, "trials": trials}
    figures = {
        "best": asdict(min(seconds, key=seconds.__getitem__)),
        "heats": [*_saved(arguments.model)["heats"], heat],
    }
    report(f"trl-tuning-{arguments.model}", figures, arguments.save)


def _saved(model: str) -> dict[str, Any]:
    path = RESULTS / f"trl-tuning-{model}.json"
    return json.loads(path.read_text()) if path.exists() else {"best": {}, "heats": []}


if __name__ == "__main__":
    main()
