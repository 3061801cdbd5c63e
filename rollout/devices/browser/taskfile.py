"""A web app's task file: sites, scripts and checks in the page."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from rollout.devices import taskfile
from rollout.devices.browser.sites import site_of
from rollout.devices.revisions import revision
from rollout.devices.taskfile import AS_LIST, BLANK, blanks


def _site(url: str) -> str:
    try:
        site_of(url)
    except ValueError:
        raise ValueError("a site is a scheme and a whole host. Write it like https://cdn.example.com") from None
    return url


class Check(taskfile.Check):
    element: str | None = Field(None, min_length=1)
    js: str | None = Field(None, min_length=1)
    url: str | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.element, self.js, self.url, self.answer)) != 1:
            raise ValueError("a check needs exactly one of element, js, url and answer. For several, write a list")
        if self.tests > bool(self.element or self.js):
            raise ValueError("equals, contains and matches test text. Give one of them, beside element or js")
        if BLANK.search(self.element or ""):
            raise ValueError("a selector takes no case's value. Put that in equals or contains")
        return self

    @property
    def texts(self) -> list[str | None]:
        return [*super().texts, self.url]


class TaskEntry(taskfile.TaskEntry):
    start: str = ""
    check: Annotated[list[Check], AS_LIST] = Field([])

    @model_validator(mode="after")
    def _scripts_have_no_blanks(self) -> Self:
        if filled := [name for name in blanks(self.scripts) if name in self.values(0)]:
            raise ValueError(f"nothing is pasted into a script. Write values.{filled[0]} for {{{filled[0]}}}")
        return self

    @property
    def scripts(self) -> list[str]:
        return [*self.setup, *self.teardown, *(check.js for check in self.check if check.js)]

    @property
    def shown(self) -> list[str]:
        return [*super().shown, self.start]

    @property
    def seeded(self) -> bool:
        return super().seeded or any("values.seed" in script for script in self.scripts)


class TaskFile(taskfile.TaskFile):
    sites: Annotated[list[Annotated[str, AfterValidator(_site)]], AS_LIST] = Field([])
    tasks: Annotated[list[TaskEntry], AS_LIST] = Field(min_length=1)

    def revision_of(self, entry: TaskEntry) -> str:
        return revision(entry.model_dump(exclude={"split"}, exclude_defaults=True), self.sites, sorted(self.secrets))


def read_tasks(path: Path) -> TaskFile:
    return taskfile.read_task_file(path, TaskFile)


def read_revisions(path: Path) -> dict[str, str]:
    file = read_tasks(path)
    return {entry.name: file.revision_of(entry) for entry in file.tasks}
