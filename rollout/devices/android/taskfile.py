"""An Android device's task file: apps, shell commands and checks."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, model_validator

from rollout.devices import taskfile
from rollout.devices.android.quoting import UnsafeValue, fill_command
from rollout.devices.taskfile import AS_LIST, Lines, Pairs, blanks, fill
from rollout.errors import Problems
from rollout.formats import parse


class Check(taskfile.Check):
    shell: str | None = Field(None, min_length=1)
    ui: dict[str, str] | None = Field(None, min_length=1)
    python: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.shell, self.ui, self.answer, self.python)) != 1:
            raise ValueError("a check needs exactly one of shell, ui, answer and python. For several, write a list")
        if self.tests > (self.shell is not None):
            raise ValueError("equals, contains and matches test a shell command's output. Give shell and one of them")
        return self

    @property
    def texts(self) -> list[str | None]:
        return [*super().texts, *(self.ui or {}).values()]


class TaskEntry(taskfile.TaskEntry):
    check: Annotated[list[Check], AS_LIST] = Field([])
    solution: Lines = Field([])

    @model_validator(mode="after")
    def _playable(self, info: ValidationInfo) -> Self:
        for line in self.solution:
            try:
                parse("ui-tars", fill(line, self.values(0)), 1000, 1000)
            except ValueError as error:
                raise ValueError(f"solution: {error}") from error
        self.check_quoting(dict.fromkeys(info.context or (), "x"))
        return self

    @property
    def shown(self) -> list[str]:
        return [*super().shown, *self.solution]

    @property
    def commands(self) -> list[str]:
        return [*self.setup, *self.teardown, *(check.shell for check in self.check if check.shell)]

    def names_used(self, known: Iterable[str]) -> list[str]:
        """A command has braces of its own, so there only a near miss is taken for a mistake."""
        near_misses = [name for name in blanks(self.commands) if get_close_matches(name, known, cutoff=0.75)]
        return [*super().names_used(known), *near_misses]

    def check_quoting(self, secrets: Mapping[str, str]) -> None:
        for command in self.commands:
            used = set(blanks([command]))
            cases = (self.values(seed) | dict(secrets) for seed in range(len(self.cases) or 1))
            for values in {tuple(item for item in case.items() if item[0] in used) for case in cases}:
                fill_command(command, dict(values))


class TaskFile(taskfile.TaskFile):
    apps: Pairs = Field({})
    tasks: Annotated[list[TaskEntry], AS_LIST] = Field(min_length=1)


def read_tasks(path: Path) -> TaskFile:
    return taskfile.read_task_file(path, TaskFile)


def read_secrets(file: TaskFile, path: Path) -> dict[str, str]:
    """Refuses one that could not stay text in its command."""
    secrets, problems = taskfile.read_secrets(file, path), Problems()
    for task in file.tasks if secrets else ():
        try:
            task.check_quoting(secrets)
        except UnsafeValue as error:
            problems.append(f"{path}: {task.name}: {error}.")
    problems.report()
    return secrets
