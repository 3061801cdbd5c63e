"""Times the search for neighbours over 512 episodes of 30 steps, and the hashing that comes before it."""

import argparse
import time
from random import Random
from statistics import median

from report import report

from critic.neighbours import Neighbourhood, find_neighbours
from rollout import Screen, Task
from rollout.devices.phone import Phone

EPISODES, STEPS, REPEATS = 512, 30, 5


def search_seconds(group: int) -> float:
    """The time does not depend on the hashes' values, so they are random."""
    rng, times = Random(0), []
    hashes = [[rng.getrandbits(64) for _ in range(STEPS)] for _ in range(EPISODES)]
    for _ in range(REPEATS):
        started = time.perf_counter()
        find_neighbours([episode // group for episode in range(EPISODES)], hashes)
        times.append(time.perf_counter() - started)
    return round(median(times), 3)


def hash_milliseconds(width: int, height: int) -> float:
    phone = Phone(width, height)
    screens = {Screen.of(phone.reset(Task("shop.buy", seed)).screenshot) for seed in range(21)}
    hashes = Neighbourhood(embed=list).hash
    hashes(screens.pop())  # its first call imports SciPy
    started = time.perf_counter()
    for screen in screens:
        hashes(screen)
    return round(1000 * (time.perf_counter() - started) / len(screens), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="write results/neighbours.json")
    figures = {
        "search_seconds_by_group": {group: search_seconds(group) for group in (8, 64, EPISODES)},
        "hash_milliseconds": {f"{w}x{h}": hash_milliseconds(w, h) for w, h in ((96, 224), (1080, 2400))},
    }
    report("neighbours", figures, parser.parse_args().save)


if __name__ == "__main__":
    main()
