"""Any phone or emulator that adb reaches, with tasks from a YAML file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import validate_call

from rollout.actions import Action, Finish, Home, OpenApp
from rollout.devices.android.checks import Evidence, score
from rollout.devices.android.handset import Handset, read_options
from rollout.devices.android.taskfile import TaskEntry, fill, fill_command, read_tasks
from rollout.devices.base import FREE_PLAY, Script
from rollout.errors import DeviceFault
from rollout.formats import parse
from rollout.io.paths import typed_path
from rollout.plugins import find_plugin
from rollout.types import Observation, Outcome, Task, Template

_FREE = TaskEntry.model_validate({"name": "free", "instruction": "Look around.", "max_steps": 30})


class AdbPhone(Handset):
    @validate_call
    def __init__(self, tasks: Path, **options: Any) -> None:
        path = typed_path(tasks)
        file = read_tasks(path)
        self._entries = {entry.name: entry for entry in file.tasks}
        self._functions = {
            check.python: find_plugin(f"{path}: python", _beside(path, check.python), {})
            for entry in file.tasks
            for check in entry.check
            if check.python
        }
        self._entry: TaskEntry | None = None
        self._values: dict[str, str] = {}
        self._answer: str | None = None  # until the policy finishes
        self._solved_at_reset = False
        super().__init__(read_options(options, ["tasks"]), file.apps)

    def templates(self) -> Sequence[Template]:
        own = [
            Template(e.name, e.max_steps, e.app, split=e.split, seeded=e.seeded, checked=bool(e.check))
            for e in self._entries.values()
        ]
        return [*own, Template(FREE_PLAY, _FREE.max_steps, split="tour", seeded=False, checked=False)]

    def reset(self, task: Task) -> Observation:
        self._tear_down()
        self.start_afresh()
        entry = self._entry = _FREE if task.template == FREE_PLAY else self._entries[task.template]
        self._values, self._answer = entry.values(task.seed), None
        if entry is not _FREE:
            self.controls.perform(Home())
        for command in entry.setup:
            self.link.run(fill_command(command, self._values))
        if entry.app and (refused := self.controls.perform(OpenApp(entry.app))):
            raise DeviceFault(f"{entry.name}: {refused}. Give its package under apps")
        seen = self.first_look(fill(entry.instruction, self._values))
        self._solved_at_reset = self._score(entry) >= 1
        return replace(seen, unsaid=fill(entry.unsaid, self._values))

    def step(self, action: Action) -> Observation:
        if isinstance(action, Finish):
            self._answer = action.answer
        return self.act(action, fill(self._current().instruction, self._values))

    def judge(self) -> Outcome:
        entry = self._current()
        unfinished = entry.needs_finish and self._answer is None
        return Outcome(0.0 if unfinished else self._score(entry), solved_at_reset=self._solved_at_reset)

    def close(self) -> None:
        try:
            self._tear_down()
        finally:
            super().close()

    def scripts(self) -> Sequence[Script]:
        size, scripts = self.link.screenshot().size, []
        for entry in self._entries.values():
            actions = [parse("ui-tars", fill(line, entry.values(0)), *size) for line in entry.solution]
            if actions and entry.check:
                ending = [] if isinstance(actions[-1], Finish) else [Finish()]
                scripts.append(Script(Task(entry.name, 0), (*actions, *ending)))
        return scripts

    def _current(self) -> TaskEntry:
        if self._entry is None:
            raise DeviceFault("no task is running. Reset first")
        return self._entry

    def _score(self, entry: TaskEntry) -> float:
        if not entry.check:
            return 0.0  # never used: such a task is refused unless a judge replaces its score
        evidence = Evidence(self.link, self._values, self._answer or "")
        return fmean(score(check, evidence, self._functions) for check in entry.check)

    def _tear_down(self) -> None:
        entry, self._entry = self._entry, None
        for command in entry.teardown if entry else ():
            self.link.run(fill_command(command, self._values))


def _beside(task_file: Path, name: str) -> str:
    source, _, function = name.rpartition(":")
    return f"{task_file.parent / source}:{function}" if source.endswith(".py") else name
