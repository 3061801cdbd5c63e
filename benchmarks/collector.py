"""The pool's speed on slow devices with the tiny policy, and its memory with 512 episodes under way.

Speed is device latency served per second, so that modes compare even when they play different numbers of episodes.
"""

import argparse
import math
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from io import BytesIO
from random import Random
from typing import Any

from PIL import Image
from report import report

from rollout import Action, Candidate, Home, Observation, Outcome, Task, Template
from rollout.devices.phone import Phone
from rollout.png import open_png
from rollout.pool import Job, Limits, Pool, Turn
from rollout.seeds import derive_seed

DEVICES, SIGMA, STEP_SECONDS, RESET_SECONDS = 16, 0.5, 0.2, 2.0
CROWD, SCREENSHOTS = 512, 5


class SlowPhone(Phone):
    def __init__(self, served: list[float]) -> None:
        super().__init__()
        self.served = served

    def reset(self, task: Task) -> Observation:
        self.rng = Random(derive_seed(task))
        self.wait(RESET_SECONDS)
        return super().reset(task)

    def step(self, action: Action) -> Observation:
        self.wait(STEP_SECONDS)
        return super().step(action)

    def wait(self, median: float) -> None:
        seconds = self.rng.lognormvariate(math.log(median), SIGMA)
        time.sleep(seconds)
        self.served.append(seconds)


def measure_speed(episodes: int, seed: int) -> dict[str, Any]:
    from coach.agent import build_agent  # here, so that the memory's process has no torch
    from coach.recipe import load_recipe
    from coach.tasks import TaskSet

    recipe = load_recipe("phone")
    policy, tasks = (
        build_agent(recipe, "tiny-phone", policy_only=True).policy,
        TaskSet(recipe.tasks, Phone().templates()),
    )

    def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return policy.sample([turn.state for turn in turns], recipe.algorithm.candidates, [turn.seed for turn in turns])

    def run(devices: int, count: int, lockstep: bool, at_once: int | None = None) -> dict[str, float]:
        served: list[float] = []
        policy.backbone._cache.clear()  # every mode pays for seeing its screens
        jobs = [Job(task, tasks.max_steps[task.template], act, seed) for task in tasks.for_training(seed, 1, count)]
        with Pool({str(n): lambda: SlowPhone(served) for n in range(devices)}, Limits(), lockstep) as pool:
            pool.start()
            started, size = time.perf_counter(), at_once or count
            played = [
                tries[-1] for first in range(0, count, size) for tries in pool.collect(jobs[first : first + size])
            ]
            seconds = time.perf_counter() - started
        assert all(episode.outcome for episode in played)
        steps = sum(episode.device_steps for episode in played)
        return {
            "episodes": count,
            "seconds": seconds,
            "steps_per_second": steps / seconds,
            "speed": sum(served) / seconds,
        }

    modes = {
        "async": run(DEVICES, episodes, False),
        "sequential": run(1, episodes // 20, False),
        "lockstep_refilled": run(DEVICES, episodes // 5, True),
        "lockstep_in_waves": run(DEVICES, episodes // 5, True, at_once=DEVICES),  # no step waits for a reset
    }
    speed = {name: mode["speed"] for name, mode in modes.items()}
    return {
        "fraction_of_bound": round(speed["async"] / DEVICES, 3),
        "over_sequential": round(speed["async"] / speed["sequential"], 2),
        "over_lockstep": round(speed["async"] / max(speed["lockstep_refilled"], speed["lockstep_in_waves"]), 2),
        "modes": {name: {key: round(value, 2) for key, value in mode.items()} for name, mode in modes.items()},
    }


class Screenshots:
    """Hands over PNG of about 1 MB, as a worker does, and a new buffer each time."""

    def __init__(self, png: bytes) -> None:
        self.png = png

    def templates(self) -> list[Template]:
        return [Template("look", SCREENSHOTS)]

    def reset(self, _: object) -> Observation:
        return Observation("Look", open_png(bytes(bytearray(self.png))))

    step = reset

    def judge(self) -> Outcome:
        return Outcome(0)

    def close(self) -> None:
        pass


def hold_the_crowd() -> None:
    """Prints the peak memory, and the PNG bytes that were in hand when every episode showed its fifth screen."""
    image, buffer, held = Image.new("RGB", (1080, 2400), "white"), BytesIO(), []
    image.paste(Image.frombytes("RGB", (1080, 305), Random(0).randbytes(1080 * 305 * 3)))
    image.save(buffer, "PNG")

    def act(turns: Sequence[Turn]) -> list[tuple[Candidate, ...]]:
        screens = [screen for turn in turns for screen in (*turn.state.earlier_screens, turn.state.screen)]
        held.append((len(turns), sum({id(screen.source): len(screen.png()) for screen in screens}.values())))
        return [(Candidate("home", Home()),)] * len(turns)

    # Lockstep is the worst case: all 512 are full at the same moment, and all decode at once.
    with Pool({str(n): lambda: Screenshots(buffer.getvalue()) for n in range(CROWD)}, Limits(), lockstep=True) as pool:
        pool.start()
        played = pool.collect([Job(Task("look", seed), SCREENSHOTS, act, 0) for seed in range(CROWD)])
        assert all(tries[-1].outcome for tries in played) and held[-1][0] == CROWD <= threading.active_count()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, held[-1][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=800)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--crowd", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--save", action="store_true", help="write results/collector.json")
    arguments = parser.parse_args()
    if arguments.crowd:
        return hold_the_crowd()
    peak, held = map(int, subprocess.check_output([sys.executable, __file__, "--crowd"]).split())
    memory = {"concurrent_episodes": CROWD, "screenshots_gb": round(held / 1e9, 2), "peak_gb": round(peak / 1e9, 2)}
    report(
        "collector",
        measure_speed(arguments.episodes, arguments.seed) | memory | {"seed": arguments.seed},
        arguments.save,
    )


if __name__ == "__main__":
    main()
