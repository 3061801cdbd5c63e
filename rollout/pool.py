"""Plays episodes on several devices at once. Their screens go to the policy as one batch."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rollout.actions import Finish
from rollout.devices.base import Device
from rollout.errors import DeviceFault, describe
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Observation, Screen, State, Step, Task


@dataclass(frozen=True)
class Turn:
    """A screen that waits for candidates. Only demonstrators and labellers may look at the device."""

    state: State
    seed: int
    device: Device


Actor = Callable[[Sequence[Turn]], Sequence[tuple[Candidate, ...]]]  # the first candidate is executed


@dataclass
class Usage:
    steps: int = 0
    resets: int = 0
    seconds: float = 0.0


@dataclass
class Collection:
    episodes: list[Episode]
    usage: Usage


@dataclass
class _Play:
    """One episode in progress."""

    device: Device
    task: Task
    max_steps: int
    usage: Usage
    steps: list[Step] = field(default_factory=list)
    state: State = field(init=False)
    episode: Episode | None = None

    def start(self) -> None:
        self.usage.resets += 1
        self._guarded(lambda: self._see(self.device.reset(self.task)))

    def advance(self, candidates: tuple[Candidate, ...]) -> None:
        self.steps.append(Step(self.state, candidates))
        self._guarded(self._execute)

    def _execute(self) -> None:
        action = self.steps[-1].chosen.action
        if action is None:  # an invalid reply uses up a step and leaves the device alone
            self.state = State(self.state.instruction, self.state.screen, self._history())
        else:
            self.usage.steps += 1
            observation = self.device.step(action)
            if observation.done or isinstance(action, Finish):
                return self._end("finished")
            self._see(observation)
        if len(self.steps) >= self.max_steps:
            self._end("out_of_steps")

    def _history(self) -> tuple[Candidate, ...]:
        return tuple(step.chosen for step in self.steps)

    def _see(self, observation: Observation) -> None:
        self.state = State(observation.instruction, Screen.of(observation.screenshot), self._history())

    def _end(self, end: Literal["finished", "out_of_steps"]) -> None:
        outcome = self.device.judge()
        if not math.isfinite(outcome.score):
            raise DeviceFault(f"the judge gave {outcome.score}")
        self.episode = Episode(self.task, tuple(self.steps), end, outcome)

    def _guarded(self, call: Callable[[], Any]) -> None:
        started = time.perf_counter()
        try:
            call()
        except Exception as error:
            self.episode = Episode(self.task, tuple(self.steps), "faulted", None, describe(error))
        self.usage.seconds += time.perf_counter() - started


def collect(
    devices: Sequence[Device], tasks: Sequence[Task], max_steps: Mapping[str, int], actor: Actor, seed: int
) -> Collection:
    """One episode per task, in the tasks' order. `max_steps` is by template."""
    usage, idle, waiting = Usage(), deque(devices), deque(tasks)
    plays: list[_Play] = []
    active: list[_Play] = []
    while waiting or active:
        while waiting and idle:
            task = waiting.popleft()
            plays.append(_Play(idle.popleft(), task, max_steps[task.template], usage))
            plays[-1].start()
            active.append(plays[-1])
        if live := [play for play in active if play.episode is None]:
            turns = [Turn(play.state, derive_seed(seed, play.task, len(play.steps)), play.device) for play in live]
            for play, candidates in zip(live, actor(turns), strict=True):
                play.advance(candidates)
        idle.extend(play.device for play in active if play.episode)
        active = [play for play in active if play.episode is None]
    return Collection([play.episode for play in plays if play.episode], usage)
