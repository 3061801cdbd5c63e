"""The built-in phone's speed on one core, at the demo's resolution, over the solver's episodes on every template."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import Any

from report import report

from rollout import Finish, Task
from rollout.devices.phone import Phone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--save", action="store_true", help="write results/phone.json")
    arguments = parser.parse_args()
    seconds: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, call: Callable[..., Any], *args: Any) -> None:
        started = time.perf_counter()
        call(*args)
        seconds[name].append(time.perf_counter() - started)

    phone = Phone()
    for seed in range(arguments.seeds):
        for template in (template for template in phone.templates() if template.split != "tour"):
            timed("reset", phone.reset, Task(template.name, seed))
            action = None
            while not isinstance(action, Finish):
                action = phone.lesson().moves[0].action
                timed("step", phone.step, action)
                timed("clone", phone.clone)
                timed("judge", phone.judge)
    figures = {f"{name}_ms": round(1000 * fmean(values), 4) for name, values in seconds.items()}
    speed = {"steps_per_second": round(1 / fmean(seconds["step"])), "steps": len(seconds["step"])}
    report("phone", speed | figures, arguments.save)


if __name__ == "__main__":
    main()
