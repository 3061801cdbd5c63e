"""Any phone or emulator that adb reaches, with tasks from a YAML file."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import validate_call

from rollout.actions import Action, Finish, Home, Key, LongPress, OpenApp, Swipe, Tap
from rollout.devices.android import packages
from rollout.devices.android.checks import Evidence, score
from rollout.devices.android.controls import ActionRefused
from rollout.devices.android.fence import Fence, outside
from rollout.devices.android.handset import Handset, read_options
from rollout.devices.android.hiding import SHORTEST, hide
from rollout.devices.android.quoting import fill_command
from rollout.devices.android.taskfile import TaskEntry, TaskFile, read_secrets, read_tasks
from rollout.devices.android.windows import Windows
from rollout.devices.base import FREE_PLAY, SECURE_SCREEN, Script
from rollout.devices.revisions import code_in, code_of, revision
from rollout.devices.taskfile import FREE_ENTRY, FREE_TEMPLATE, fill
from rollout.errors import DeviceFault, InputError, Problems
from rollout.formats import parse
from rollout.io.paths import typed_path
from rollout.plugins import find_plugin
from rollout.types import Observation, Outcome, Task, Template

_FREE = TaskEntry.model_validate(FREE_ENTRY)


class AdbPhone(Handset):
    @validate_call
    def __init__(self, tasks: Path, **options: Any) -> None:
        path = typed_path(tasks)
        file = read_tasks(path)
        self._entries = {entry.name: entry for entry in file.tasks}
        self._functions, self._secrets = _load_checks(file, path), read_secrets(file, path)
        self._revisions = task_revisions(file, path)
        self._app_names = {*file.apps, *(entry.app for entry in file.tasks if entry.app)}
        self._fence: Fence | None = None  # none on an emulator whose task file names no app
        self._windows = Windows()  # as the fence last saw them
        self._entry: TaskEntry | None = None
        self._values: dict[str, str] = {}
        self._answer: str | None = None  # until the policy finishes
        self._solved_at_reset = False
        super().__init__(read_options(options, ["tasks"]), file.apps)
        try:
            if not self._app_names and not self.link.is_emulator():
                raise InputError(
                    f"{path}: names no app, and {self.link.serial} is a physical phone. List those that the policy "
                    "may use, like apps: {Settings: com.android.settings}"
                )
        except BaseException:
            self.close()
            raise

    def templates(self) -> Sequence[Template]:
        own = [entry.template(self._revisions[name]) for name, entry in self._entries.items()]
        return [*own, FREE_TEMPLATE]

    def reset(self, task: Task) -> Observation:
        self._tear_down()
        self.start_afresh()
        entry = self._entry = _FREE if task.template == FREE_PLAY else self._entries[task.template]
        case = entry.values(task.seed)
        self._values, self._answer = case | self._secrets, None
        self.link.secrets = [*self._secrets.values(), *(value for value in case.values() if len(value) >= SHORTEST)]
        self.originals.if_killed([fill_command(command, self._values) for command in entry.teardown])
        if entry is not _FREE:
            self.controls.perform(Home())
        self._run(entry, "setup", entry.setup)
        self._fence = Fence(self.link, self._allowed()) if self._app_names else None  # setup may install one
        if self._fence and entry is _FREE:
            self._fence.bring_back()
        if entry.app and (refused := self.controls.perform(OpenApp(entry.app))):
            raise DeviceFault(f"{entry.name}: {refused}. Give its package under apps")
        seen = self.first_look(fill(entry.instruction, self._values))
        if entry is not _FREE and SECURE_SCREEN in seen.info and seen.elements is None:
            raise DeviceFault(
                f"{entry.name} starts on a secure screen of {seen.info[SECURE_SCREEN]}, which captures as black. "
                "Use a build without FLAG_SECURE, or format.name=elements"
            )
        if self._fence:
            self._windows = self.link.windows()
            if outsider := self._fence.outsider(self._windows):
                raise DeviceFault(f"{entry.name} starts in another app: {outside(outsider)}. Add it under apps")
        self._solved_at_reset = self._score(entry) >= 1
        return replace(seen, unsaid=fill(entry.unsaid, self._values))

    def step(self, action: Action) -> Observation:
        instruction, fence = fill(self._current().instruction, self._values), self._fence
        if isinstance(action, Finish):
            self._answer = action.answer
        elif fence and (refused := self._objection(fence, action)):
            return self._look_again(instruction, refused)
        seen = self.act(action, instruction)
        if not fence:
            return seen
        woken, resized = self._glance()  # after the screenshot, which must show no outsider and no lock screen
        if (left := fence.bring_back(self._windows)) or woken or resized:
            return self._look_again(instruction, left or seen.refused)
        return seen

    def look(self, instruction: str) -> Observation:
        seen, secrets = super().look(instruction), self._secrets.values()
        if not (secrets and seen.elements):
            return seen
        shown = [
            replace(e, text=hide(e.text, secrets), description=hide(e.description, secrets)) for e in seen.elements
        ]
        return replace(seen, elements=shown)

    def may_go_on(self) -> bool:
        if not self._fence:
            return True
        time.sleep(self.options.settle_seconds)
        return not self._fence.outsider()

    def open_app(self, name: str) -> None:
        if not self._fence:
            return super().open_app(name)
        if len(matches := self.packages_called(name, list(self._fence.packages))) != 1:
            raise ActionRefused(outside(f"{name!r:.40}") + ", or is not one installed app")
        return packages.launch(self.link, matches[0])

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
        self.display.measure()
        size, scripts = self.display.capture().image.size, []
        for entry in self._entries.values():
            actions = [parse("ui-tars", fill(line, entry.values(0)), *size) for line in entry.solution]
            if actions and entry.check:
                ending = [] if isinstance(actions[-1], Finish) else [Finish()]
                scripts.append(Script(Task(entry.name, 0), (*actions, *ending)))
        return scripts

    def _objection(self, fence: Fence, action: Action) -> str:
        """Much can happen while the policy thinks: another app comes up, the screen times out, the phone is folded."""
        _, resized = self._glance()
        if left := fence.bring_back(self._windows):
            return left
        if resized and isinstance(action, Tap | LongPress | Swipe):
            return "the screen was turned or folded after the screenshot"
        if resized:
            self.display.measure()
        return "the power key would lock this phone" if action == Key("power") and self._windows.has_pin else ""

    def _look_again(self, instruction: str, refused: str) -> Observation:
        seen = self.first_look(instruction)
        self._windows = self.link.windows()  # leaving an app may have turned the screen back
        return replace(seen, refused=refused)

    def _glance(self) -> tuple[bool, bool]:
        """Reads the windows anew. Returns whether the screen had to be woken, and whether its size has changed."""
        before, self._windows = self._windows.size, self.link.windows()
        if woken := not self._windows.usable:
            self.controls.wake()
            self._windows = self.link.windows()
        return woken, self._windows.size != before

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
        if entry:
            self._run(entry, "teardown", entry.teardown)
            self.originals.if_killed([])

    def _run(self, entry: TaskEntry, part: str, commands: Sequence[str]) -> None:
        for number, command in enumerate(commands, 1):
            try:
                self.link.run(fill_command(command, self._values))
            except DeviceFault as error:
                raise DeviceFault(f"{entry.name}, {part} command {number}: {error}") from None

    def _allowed(self) -> set[str]:
        installed = packages.installed(self.link)
        matches = (self.packages_called(name, installed) for name in self._app_names)
        return {found[0] for found in matches if len(found) == 1}


def read_revisions(path: Path) -> dict[str, str]:
    return task_revisions(read_tasks(path), path)


def task_revisions(file: TaskFile, path: Path) -> dict[str, str]:
    code = {name: _code(path, name, function) for name, function in _load_checks(file, path).items()}
    return {entry.name: _revision(entry, file, code) for entry in file.tasks}


def _load_checks(file: TaskFile, path: Path) -> dict[str, Callable[[Evidence], Any]]:
    functions, problems = {}, Problems()
    for name in dict.fromkeys(check.python for entry in file.tasks for check in entry.check if check.python):
        with problems.noted():
            functions[name] = find_plugin(f"{path}: python", _beside(path, name), {})
    problems.report()
    return functions


def _code(task_file: Path, name: str, function: object) -> list[str]:
    """The named file counts even if it only imports or wraps the function."""
    source, _, attribute = _beside(task_file, name).rpartition(":")
    return [attribute, *([code_in(Path(source))] if source.endswith(".py") else []), *code_of(function)]


def _revision(entry: TaskEntry, file: TaskFile, code: dict[str, list[str]]) -> str:
    content = entry.model_dump(exclude={"split", "solution"}, exclude_defaults=True)
    for check in content.get("check", ()):
        check["python"] = code.get(check.get("python"))
    return revision(content, file.apps, sorted(file.secrets))


def _beside(task_file: Path, name: str) -> str:
    source, _, function = name.rpartition(":")
    return f"{task_file.parent / source}:{function}" if source.endswith(".py") else name
