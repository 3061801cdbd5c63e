"""The phone as a Device, with the faults and delays of a real one as options."""

import time
from collections.abc import Sequence
from copy import copy as shallow_copy
from functools import cache
from typing import Annotated

from pydantic import Field, validate_call

from rollout.actions import Action, Finish, Tap
from rollout.devices.base import Finding, Lesson, OptionalElements, Script
from rollout.devices.phone import long_tasks, preferences, solver
from rollout.devices.phone.apps import APPS
from rollout.devices.phone.judge import judge
from rollout.devices.phone.layout import lay_out
from rollout.devices.phone.named_tasks import EXTRA, naming
from rollout.devices.phone.practice import (
    Aliases,
    boot_practice,
    boot_swapped,
    disguise_layout,
    disguise_lesson,
    other_words,
    reveal,
)
from rollout.devices.phone.reading import read_layout
from rollout.devices.phone.render import render
from rollout.devices.phone.system import KINDS, STATE_VERSION, TOUR, apply, boot, copy, put
from rollout.devices.phone.toolkit import Data
from rollout.devices.phone.words import WORDS
from rollout.errors import DeviceFault
from rollout.seeds import chance
from rollout.types import Observation, Outcome, Task, Template

Pixels = Annotated[int, Field(ge=32, le=4096)]
Rate = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0)]

SPARE_STEPS = 3  # beyond the solver's longest way: room for one wrong turn


class Phone(OptionalElements):
    @validate_call
    def __init__(
        self,
        width: Pixels = 96,
        height: Pixels = 224,
        step_seconds: Seconds = 0,
        reset_seconds: Seconds = 0,
        popups: Rate = 0,
        dropped_taps: Rate = 0,
        crashes: Rate = 0,
        hangs: Rate = 0,
        hang_seconds: Seconds = 60,
        swapped: Rate = 0,
        practice: Rate = 0,
        long: bool = False,
        named: bool = False,
    ) -> None:
        """Faults are rates per step. `swapped` and `practice` are shares of episodes with scrambled words or made-up
        tasks, in which only following the instruction helps. All are drawn from the task's seed. With `long`, the
        templates are the long tasks. With `named`, instructions name their apps, and more templates are held out.
        """
        if long and practice:
            raise ValueError("a long task has no made-up form. Set practice to 0, or long to false")
        self._long, self._named = long, named
        self._size, self._swapped, self._practice = (width, height), swapped, practice
        self._step_seconds, self._reset_seconds, self._hang_seconds = step_seconds, reset_seconds, hang_seconds
        self._rates = {"popup": popups, "dropped tap": dropped_taps, "crash": crashes, "hang": hangs}
        self._state = boot(Task(f"shop.{TOUR}", 0))

    def templates(self) -> Sequence[Template]:
        if self._long:
            return long_tasks.templates()
        tasks = [_template(name) for name in KINDS if self._named or name not in EXTRA]
        tours = [Template(f"{name}.{TOUR}", 8, name, split=TOUR) for name in APPS]
        return [*tasks, *tours, *preferences.templates(tasks)]

    def reset(self, task: Task) -> Observation:
        _wait(self._reset_seconds)
        start = boot_swapped if chance(task, "swapped") < self._swapped else boot
        start = boot_practice if chance(task, "practice") < self._practice else start
        self._state = (preferences.boot_twin if preferences.is_twin(task) else start)(task)
        if self._named:
            job = self._state["job"]
            job["instruction"] = naming(_apps_of(self._state), job["instruction"])
        return self.observe()

    def step(self, action: Action) -> Observation:
        _wait(self._step_seconds)
        self._state["steps"] += 1
        if self._happens("crash"):
            raise DeviceFault("the phone crashed")
        if self._happens("hang"):
            _wait(self._hang_seconds)
            raise DeviceFault(f"the phone hung for {self._hang_seconds} seconds")
        if not (isinstance(action, Tap) and self._happens("dropped tap")):
            apply(self._state, reveal(action, self._aliases), self._size)
        if not isinstance(action, Finish) and self._happens("popup"):
            self._state["popup"] = True
        return self.observe()

    def judge(self) -> Outcome:
        return judge(self._state)

    def close(self) -> None:
        pass

    def observe(self) -> Observation:
        layout = lay_out(self._state)
        shown = disguise_layout(layout, self._aliases) if self._aliases else layout
        job, elements = self._state["job"], read_layout(shown, self._size) if self._shows_elements else None
        return Observation(
            job["instruction"], render(shown, self._size), unsaid=job.get("unsaid", ""), elements=elements
        )

    def snapshot(self) -> Data:
        """The whole phone as a JSON value."""
        return copy(self._state)

    def restore(self, snapshot: Data) -> None:
        if snapshot.get("version") != STATE_VERSION:
            raise ValueError(f"the snapshot has version {snapshot.get('version')}; this phone reads {STATE_VERSION}")
        self._state = copy(snapshot)

    def clone(self) -> "Phone":
        twin = shallow_copy(self)
        twin.restore(self._state)
        return twin

    def inject(self, path: Sequence[str], value: object) -> None:
        """Sets app data, such as ("shop", "points"), as if it had been so at the reset."""
        for apps in (self._state["apps"], self._state["apps_at_start"]):
            put(apps, list(path), copy(value))

    def lesson(self, guess: bool = False) -> Lesson:
        if self._aliases:  # a model can only guess here anyway, unless the instruction has the word
            return disguise_lesson(solver.lesson(self._state, self._size, False), self._aliases)
        return solver.lesson(self._state, self._size, guess)

    def approves(self, action: Action) -> bool:
        return solver.approves(self._state, reveal(action, self._aliases), self._size)

    def vocabulary(self) -> Sequence[str]:
        return sorted({*WORDS, *other_words()})

    def inspect(self) -> Sequence[Finding]:
        self._state = boot(Task(f"shop.{TOUR}", 0))
        icons = [caption for caption in self.lesson().captions if caption.word in APPS]
        hits = 0
        for icon in icons:
            twin = self.clone()
            twin.step(Tap(icon.x, icon.y))
            hits += twin.snapshot()["app"] == icon.word
        return [Finding("tap accuracy", hits == len(icons), f"{hits} of {len(icons)} taps opened the right app")]

    def scripts(self) -> Sequence[Script]:
        task = Task(self.templates()[0].name, 0)
        state, actions = boot(task), []
        while not state["finished"]:
            actions.append(solver.lesson(state, self._size, False).moves[0].action)
            apply(state, actions[-1], self._size)
        return [Script(task, tuple(actions))]

    @property
    def _aliases(self) -> Aliases:
        return self._state.get("aliases", {})

    def _happens(self, event: str) -> bool:
        rate = self._rates[event]
        return rate > 0 and chance(self._state["seed"], self._state["steps"], event) < rate


@cache
def _template(name: str) -> Template:
    app, kind = APPS[name.partition(".")[0]], KINDS[name]
    difficulty = "easy" if kind.steps <= 4 else "medium" if kind.steps <= 6 else "hard"
    split = "held_out_app" if app.held_out else "held_out_template" if kind.held_out else "train"
    return Template(name, kind.steps + SPARE_STEPS, ";".join(_apps_of(boot(Task(name, 0)))), difficulty, split)


def _apps_of(state: Data) -> list[str]:
    """In the order of their use."""
    return list(dict.fromkeys(goal["app"] for goal in state["job"]["goals"])) or [state["template"].partition(".")[0]]


def _wait(seconds: float) -> None:
    if seconds:
        time.sleep(seconds)
