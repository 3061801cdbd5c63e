"""The pool's speed on slow devices with the tiny policy, and its memory with 512 episodes under way.

Speed is device latency served per second, so that modes compare even when they play different numbers of episodes.
"""

import argparse
import math
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from io import BytesIO
from random import Random
from typing import Any

from PIL import Image
from report import report

from rollout import Action, Candidate, Home, Observation, Outcome, Screen, State, Task, Template
from rollout.devices.phone import Phone
from rollout.io.png import open_png
from rollout.pool import Job, Limits, Pool, Turn
from rollout.seeds import derive_seed

DEVICES, SIGMA, STEP_SECONDS, RESET_SECONDS = 16, 0.5, 0.2, 2.0
CROWD, SCREENSHOTS = 512, 5
MODEL = "tiny-phone"


class SlowPhone(Phone):
    def __init__(self, waits: list[tuple[float, float, bool]]) -> None:
        """Notes when each wait began, its length, and whether it was a reset's."""
        super().__init__()
        self.waits = waits

    def reset(self, task: Task) -> Observation:
        self.rng = Random(derive_seed(task))
        self.wait(RESET_SECONDS)
        return super().reset(task)

    def step(self, action: Action) -> Observation:
        self.wait(STEP_SECONDS)
        return super().step(action)

    def wait(self, median: float) -> None:
        seconds = self.rng.lognormvariate(math.log(median), SIGMA)
        self.waits.append((time.perf_counter(), seconds, median == RESET_SECONDS))
        time.sleep(seconds)


def measure_speed(episodes: int, seed: int) -> dict[str, Any]:
    from coach.agent.building import build_policy  # here, so that the memory's process has no torch
    from coach.recipe.loading import load_recipe
    from coach.tasks.taskset import TaskSet

    def run(devices: int, count: int, lockstep: bool, at_once: int | None = None) -> dict[str, float]:
        """Training keeps the queue full, so the clock stops as the last episode starts, except in waves."""
        recipe = load_recipe("phone", ["actor.tuning=lora", "collection.mode=async"])
        tasks, n = TaskSet(recipe.tasks, Phone().templates()), recipe.algorithm.candidates
        waits: list[tuple[float, float, bool]] = []
        builders = {str(number): lambda: SlowPhone(waits) for number in range(devices)}
        with Pool(builders, Limits(), lockstep) as pool:
            sampler, first = build_policy(recipe, MODEL, recipe.actor.tuning).sampling_copy(), Phone().observe()
            sampler.sample([State(first.instruction, Screen.of(first.screenshot))], n, [0])  # the first is slower

            def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
                return sampler.sample([turn.state for turn in turns], n, [turn.seed for turn in turns])

            jobs = [Job(task, tasks.max_steps[task.template], act, seed) for task in tasks.for_training(seed, 1, count)]
            pool.start()
            started, size = time.perf_counter(), at_once or count
            played = [
                tries[-1] for start in range(0, count, size) for tries in pool.collect(jobs[start : start + size])
            ]
            ended = time.perf_counter()
        assert all(episode.outcome for episode in played)
        end = ended if at_once else max(begun for begun, _, is_reset in waits if is_reset)
        return {
            "episodes": count,
            "speed": sum(min(seconds, end - begun) for begun, seconds, _ in waits if begun < end) / (end - started),
            "speed_to_the_last_episode": sum(seconds for _, seconds, _ in waits) / (ended - started),
            "steps_per_second": sum(episode.device_steps for episode in played) / (ended - started),
            "policy_wait_ms": 1000
            * sum(e.seconds["waiting"] + e.seconds["sampling"] for e in played)
            / sum(len(e.steps) for e in played),
        }

    modes = {
        "async": run(DEVICES, episodes, False),
        "sequential": run(1, episodes // 20, False),
        "lockstep_refilled": run(DEVICES, episodes // 8, True),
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
        assert all(tries[-1].outcome for tries in played) and held[-1][0] == CROWD
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, held[-1][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=480)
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
