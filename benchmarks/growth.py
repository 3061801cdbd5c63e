"""Whether a run gets slower or larger as it plays episodes: the real trainer, with replay, storage and checkpoints.

An old run and a young one take turns, an iteration each, so that a busy machine slows both alike. The learning rates
are 0, or the policy would change the work, and times are per screen. Memory is the old run's own, early and late.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean

import psutil
from report import report

TIMES = 10
MIB = 2**20
SETTINGS = (
    "collection.episodes=4",
    "device.count=4",
    "tasks.train_steps=3",
    "algorithm={candidates: 4, replay: 2, replay_window: 3, rounds: 1, contested_only: false}",
    "actor={tuning: lora, lr: 0, epochs: 1}",
    "eval.episodes=0",
    "budget.iterations=1000000",
)
FULL_CACHE = "model.vision_cache_mb=1"  # soon full, as any size is in the end
LARGE = (
    "device.args={width: 1080, height: 2400}",
    "collection.episodes=2",
    "algorithm.replay=1",
    "tasks.train_steps=2",
)


@dataclass(frozen=True)
class Iteration:
    episodes: int
    screens: float
    cpu: float  # seconds, of all the process's threads
    wall: float
    resident: int  # bytes, at its end
    peak: int  # and the most so far


def train(overrides: Sequence[str], folder: Path, pipe: Connection) -> None:
    """Reports each iteration, with its logs and checkpoint, and waits to be told whether to stop."""
    from coach.recipe.loading import load_recipe
    from coach.training.launch import train_run  # torch is for the children alone

    read, clocks, stop = 0, (0.0, 0.0), False

    def should_stop() -> bool:
        nonlocal read, clocks, stop
        spent = time.process_time() - clocks[0], time.perf_counter() - clocks[1]
        with (folder / "metrics.jsonl").open("rb") as log:
            log.seek(read)
            if line := log.readline():
                read, row = log.tell(), json.loads(line)
                episodes, resident = row.get("train/episodes", 0), psutil.Process().memory_info().rss
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
                pipe.send(Iteration(episodes, row.get("actor/screens", 0), *spent, resident, peak))
                stop, clocks = pipe.recv(), (time.process_time(), time.perf_counter())
        return stop

    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):  # the progress bar
        train_run(load_recipe("phone", [*SETTINGS, *overrides]), folder, should_stop)


class PausedRun:
    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.iterations = pipe, []
        pipe.recv()  # the row of the starting policy

    def advance(self, count: int) -> None:
        for _ in range(count):
            self.pipe.send(False)
            self.iterations.append(self.pipe.recv())


@contextmanager
def paused_run(overrides: Sequence[str]) -> Iterator[PausedRun]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=train, args=(overrides, Path(folder) / "run", theirs))
        process.start()
        theirs.close()  # so that its failure ends our wait
        try:
            yield PausedRun(ours)
            ours.send(True)
            process.join(60)
        finally:
            process.kill()
            process.join()


def summary(iterations: Sequence[Iteration]) -> dict[str, float]:
    screens = sum(each.screens for each in iterations)
    return {
        "screens_per_iteration": screens / len(iterations),
        "cpu_ms_per_iteration": 1000 * fmean(each.cpu for each in iterations),
        "cpu_ms_per_episode": 1000 * sum(each.cpu for each in iterations) / sum(each.episodes for each in iterations),
        "cpu_ms_per_screen": 1000 * sum(each.cpu for each in iterations) / screens,
        "wall_ms_per_screen": 1000 * sum(each.wall for each in iterations) / screens,
        "resident_mib": fmean(each.resident for each in iterations) / MIB,
    }


def compare(few: dict[str, float], many: dict[str, float]) -> dict[str, dict[str, float]]:
    return {
        name: {"few": round(few[name], 1), "many": round(many[name], 1), "growth": round(many[name] / few[name] - 1, 3)}
        for name in few
    }


def longer_run(overrides: Sequence[str], early: int) -> dict[str, object]:
    """The iterations up to `early`, less the first third, in which replay fills, beside as many up to ten times it."""
    window = early - early // 3
    with paused_run(overrides) as old, paused_run(overrides) as young:
        old.advance(TIMES * early - window)
        young.advance(early - window)
        for _ in range(window):
            young.advance(1)
            old.advance(1)
    resident = [
        summary(old.iterations[:end][-window:])["resident_mib"] for end in range(early, TIMES * early + 1, early)
    ]
    few = summary(young.iterations[-window:]) | {"resident_mib": resident[0]}
    return {
        "episodes": [sum(each.episodes for each in run.iterations) for run in (young, old)],
        **compare(few, summary(old.iterations[-window:])),
        "resident_mib_by_tenth": list(map(round, resident)),
    }


def wider_iteration(overrides: Sequence[str], episodes: int, repeats: int) -> dict[str, object]:
    """Iterations of this many episodes, and as many replayed, beside iterations of ten times as many."""
    sizes = [[*overrides, f"collection.episodes={n}", f"algorithm.replay={n}"] for n in (episodes, TIMES * episodes)]
    with paused_run(sizes[0]) as narrow, paused_run(sizes[1]) as wide:
        for _ in range(1 + repeats):  # the first has nothing to replay
            narrow.advance(TIMES // 2)
            wide.advance(1)
    few, many = summary(narrow.iterations[TIMES // 2 :]), summary(wide.iterations[1:])
    few["peak_mib"], many["peak_mib"] = (run.iterations[-1].peak / MIB for run in (narrow, wide))
    return {"episodes": [episodes, TIMES * episodes], **compare(few, many)}


CASES = {
    "default_cache": lambda more, early: longer_run(more, early),
    "large_screens": lambda more, early: longer_run([FULL_CACHE, *LARGE, *more], max(5, early // 2)),
    "one_iteration": lambda more, early: wider_iteration(more, episodes=4, repeats=2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("overrides", nargs="*", help="of the recipe")
    parser.add_argument("--early", type=int, default=10, help="iterations of the young run")
    parser.add_argument("--save", action="store_true", help="write results/growth-CASE.json")
    arguments = parser.parse_args()
    if arguments.early < 5:
        parser.error("--early leaves too few iterations to compare. Give 5 or more.")
    figures = CASES[arguments.case](arguments.overrides, arguments.early)
    report(f"growth-{arguments.case.replace('_', '-')}", figures, arguments.save)


if __name__ == "__main__":
    main()
