"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rollout.types import Episode

DEVICE_PHASES = ("reset", "step", "judge")
PHASES = (*DEVICE_PHASES, "waiting", "sampling", "scoring", "update")


class Stopwatch:
    """Phases nest, and an inner one's time is not counted again in the outer."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._running: list[str] = []

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._running.append(name)
        started = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - started
            self._seconds[self._running.pop()] += elapsed
            if self._running:
                self._seconds[self._running[-1]] -= elapsed

    def take(self) -> dict[str, float]:
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds


def phase_seconds(episodes: Sequence[Episode], devices: int, trainer: Mapping[str, float]) -> dict[str, float]:
    """Devices work side by side, so their time is the mean per device. The trainer's is its own."""
    return {
        phase: sum(episode.seconds.get(phase, 0) for episode in episodes) / devices + trainer.get(phase, 0)
        for phase in PHASES
    }


def shares(seconds: Mapping[str, float]) -> dict[str, float]:
    total = sum(seconds.values())
    return {phase: value / total for phase, value in seconds.items()} if total else {}
