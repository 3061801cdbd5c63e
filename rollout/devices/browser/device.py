"""A web app, with tasks from a YAML file."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from statistics import fmean
from typing import Annotated
from urllib.parse import quote, urljoin

from PIL import Image
from pydantic import Field, validate_call

from rollout.actions import Action, Back, Finish, Home
from rollout.devices.base import FREE_PLAY, OptionalElements
from rollout.devices.browser.checks import passes, run_script
from rollout.devices.browser.sites import Sites
from rollout.devices.browser.taskfile import TaskEntry, read_tasks
from rollout.devices.browser.visit import Visit
from rollout.devices.chromium import Chromium, find_chromium
from rollout.devices.dom import read_elements
from rollout.devices.performing import perform
from rollout.devices.taskfile import FREE_ENTRY, FREE_TEMPLATE, fill, read_secrets
from rollout.errors import InputError
from rollout.hiding import hide, keep_secret
from rollout.io.paths import typed_path
from rollout.types import Observation, Outcome, Task, Template

Side = Annotated[int, Field(ge=32, le=8192)]

_FREE = TaskEntry.model_validate(FREE_ENTRY)


class Browser(OptionalElements):
    @validate_call
    def __init__(
        self,
        url: str,
        tasks: Path,
        width: Side = 412,
        height: Side = 732,
        settle_seconds: Annotated[float, Field(ge=0, le=60)] = 0.1,
        chromium: str | None = None,
    ) -> None:
        """`settle_seconds` is how long the page must have made no request before its screenshot is taken."""
        if importlib.util.find_spec("playwright") is None:
            raise InputError('device.name: browser needs an extra. In the checkout, run: pip install ".[browser]"')
        self._file = file = read_tasks(path := typed_path(tasks))
        try:
            self._sites = Sites([url, *file.sites])
        except ValueError:
            raise InputError("device.args.url: is no web address. Write it like http://127.0.0.1:8000.") from None
        self._entries = {entry.name: entry for entry in file.tasks} | {FREE_PLAY: _FREE}
        self._secrets = read_secrets(file, path)
        for secret in self._secrets.values():
            keep_secret(secret, shortest=1)
        self._url, self._size, self._settle_seconds = url.strip(), (width, height), settle_seconds
        self._entry, self._values, self._solved_at_reset = _FREE, dict[str, str](), False
        self._answer: str | None = None  # until the policy finishes
        self._visit: Visit | None = None
        self._chromium: Chromium | None = Chromium.join(find_chromium(chromium))

    def templates(self) -> Sequence[Template]:
        own = [entry.template(self._file.revision_of(entry)) for entry in self._file.tasks]
        return [*own, FREE_TEMPLATE]

    def reset(self, task: Task) -> Observation:
        assert self._chromium, "the device is closed"
        self._leave()
        self._entry = entry = self._entries[task.template]
        self._values, self._answer = entry.values(task.seed) | self._secrets, None
        self._visit = Visit(self._chromium.chromium, self._sites, self._size, self._settle_seconds)
        if entry.setup:
            self._visit.open(self._url)
            self._run("setup", entry.setup)
            self._visit.page.goto("about:blank")  # or a start that differs only after "#" would not load anew
        self._visit.open(self._start)
        self._solved_at_reset = self._score() >= 1
        return replace(self._look(), unsaid=fill(entry.unsaid, self._values))

    def step(self, action: Action) -> Observation:
        visit = self._visit
        assert visit, "reset comes first"
        if isinstance(action, Finish):
            self._answer = action.answer
            return self._look()
        if isinstance(action, Home):
            visit.open(self._start)
            return self._look()
        if isinstance(action, Back) and visit.in_later_tab:
            visit.close_tab()
            return self._look()
        refused = perform(visit.page, action)
        if left_for := visit.settle():
            refused = f"{left_for} is not among the task file's sites"
        return replace(self._look(), refused=refused)

    def judge(self) -> Outcome:
        unfinished = self._entry.needs_finish and self._answer is None
        return Outcome(0.0 if unfinished else self._score(), solved_at_reset=self._solved_at_reset)

    def close(self) -> None:
        try:
            self._leave()
        finally:
            if self._chromium:
                self._chromium.leave()
            self._chromium = None

    @property
    def _start(self) -> str:
        return urljoin(self._url, fill(self._entry.start, self._values, lambda value: quote(value, safe="")))

    def _look(self) -> Observation:
        assert self._visit
        page, elements = self._visit.page, None
        screenshot = Image.open(BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
        if self._shows_elements:
            elements = [replace(e, text=hide(e.text), description=hide(e.description)) for e in read_elements(page)]
        return Observation(fill(self._entry.instruction, self._values), screenshot, elements=elements)

    def _score(self) -> float:
        assert self._visit
        entry, page = self._entry, self._visit.page
        results = [
            passes(check, page, self._values, self._answer or "", f"{entry.name}, check {number}")
            for number, check in enumerate(entry.check, 1)
        ]
        return fmean(results or [0])  # a task without a check is refused, unless a judge replaces its score

    def _run(self, part: str, scripts: Sequence[str]) -> None:
        assert self._visit
        for number, script in enumerate(scripts, 1):
            run_script(self._visit.page, script, self._values, f"{self._entry.name}, {part} script {number}")
            self._visit.settle()

    def _leave(self) -> None:
        if self._visit:
            try:
                self._run("teardown", self._entry.teardown)
            finally:
                visit, self._visit = self._visit, None
                visit.close()
