"""The YAML file in which users write their own tasks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rollout.devices.android.quoting import BLANK, UnsafeValue, fill_command
from rollout.errors import InputError, Problems, refusal, suggest
from rollout.formats import parse
from rollout.io.documents import Document, plain_key
from rollout.io.versions import check_typed_version

VERSION = 1

_AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value] if value else [])
_OR_EMPTY = BeforeValidator(lambda value: value or {})
Lines = Annotated[list[str], _AS_LIST]


class _UnknownKey(ValueError):
    def __init__(self, key: str, known: Iterable[str]) -> None:
        super().__init__(f'unknown key "{key}". {suggest(key, known)}')
        self.key = key


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f'expected lines of "key: value", with keys from: {", ".join(cls.model_fields)}')
        entry = {plain_key(key): value for key, value in given.items()}
        if len(entry) < len(given):
            raise ValueError("a key is repeated in another spelling. Keep one")
        if unknown := [key for key in entry if key not in cls.model_fields]:
            raise _UnknownKey(unknown[0], cls.model_fields)
        return entry


class Check(_Entry):
    shell: str | None = Field(None, min_length=1)
    equals: str | None = None
    contains: str | None = Field(None, min_length=1)
    matches: str | None = Field(None, min_length=1)
    ui: dict[str, str] | None = Field(None, min_length=1)
    answer: str | None = Field(None, min_length=1)
    python: str | None = Field(None, min_length=1)
    negate: bool = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.shell, self.ui, self.answer, self.python)) != 1:
            raise ValueError("a check needs exactly one of shell, ui, answer and python. For several, write a list")
        if sum(test is not None for test in (self.equals, self.contains, self.matches)) > (self.shell is not None):
            raise ValueError("equals, contains and matches test a shell command's output. Give shell and one of them")
        try:
            re.compile(self.matches or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"matches is no regular expression: {error}. Correct it") from error
        return self


class TaskEntry(_Entry):
    name: str = Field(pattern=r"^[\w.-]+$")
    instruction: str = Field(min_length=1)
    unsaid: str = ""
    check: Annotated[list[Check], _AS_LIST] = []
    max_steps: int = Field(15, ge=1, le=10_000)
    app: str = ""
    split: str = Field("train", pattern=r"^[\w.-]+$")
    cases: Annotated[list[dict[str, str]], _AS_LIST] = []
    setup: Lines = []
    teardown: Lines = []
    needs_finish: bool = True
    solution: Lines = []

    @model_validator(mode="after")
    def _complete(self, info: ValidationInfo) -> Self:
        """The context is the names of the file's secrets."""
        secrets = dict.fromkeys(info.context or (), "x")
        for case in self.cases:
            if case.keys() != self.cases[0].keys():
                raise ValueError(f"every case needs the same names as the first: {', '.join(self.cases[0])}")
        if both := sorted(secrets.keys() & self.values(0).keys()):
            raise ValueError(f'"{both[0]}" names both a secret and another value. Rename one')
        if shown := [name for name in _blanks([self.instruction, self.unsaid, *self.solution]) if name in secrets]:
            raise ValueError(
                f"{{{shown[0]}}} is a secret, but episodes store what the policy reads and types. Sign in during setup"
            )
        known = self.values(0) | secrets
        tests = [
            text for c in self.check for text in (c.equals, c.contains, c.matches, c.answer, *(c.ui or {}).values())
        ]
        # A command has braces of its own, so there only a near miss is taken for a mistake.
        near_misses = [name for name in _blanks(self.commands) if get_close_matches(name, known, cutoff=0.75)]
        for name in [*_blanks([self.instruction, self.unsaid, *tests, *self.solution]), *near_misses]:
            if name not in known:
                raise ValueError(f"it uses {{{name}}}, which no case gives. {suggest(name, known)}")
        for line in self.solution:
            try:
                parse("ui-tars", fill(line, self.values(0)), 1000, 1000)
            except ValueError as error:
                raise ValueError(f"solution: {error}") from error
        self.check_quoting(secrets)
        return self

    def check_quoting(self, secrets: Mapping[str, str]) -> None:
        for command in self.commands:
            used = set(_blanks([command]))
            cases = (self.values(seed) | dict(secrets) for seed in range(len(self.cases) or 1))
            for values in {tuple(item for item in case.items() if item[0] in used) for case in cases}:
                fill_command(command, dict(values))

    @property
    def commands(self) -> list[str]:
        return [*self.setup, *self.teardown, *(check.shell for check in self.check if check.shell)]

    @property
    def seeded(self) -> bool:
        return "{seed}" in self.model_dump_json()

    def values(self, seed: int) -> dict[str, str]:
        return {"seed": str(seed)} | (self.cases[seed % len(self.cases)] if self.cases else {})


class TaskFile(_Entry):
    version: int = VERSION
    apps: Annotated[dict[str, str], _OR_EMPTY] = {}
    secrets: Annotated[dict[str, str], _OR_EMPTY] = {}  # the environment variable of each
    tasks: Annotated[list[TaskEntry], _AS_LIST] = Field(min_length=1)

    @field_validator("secrets")
    @classmethod
    def _name_variables(cls, secrets: dict[str, str]) -> dict[str, str]:
        for name, variable in secrets.items():
            if not name.isidentifier() or not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
                raise ValueError(
                    "each secret needs a name and an environment variable in capitals, never the value itself. "
                    "Write it like password: SHOP_PASSWORD"
                )
        return secrets


class TaskDocument(Document):
    """Every scalar stays as it was typed, so `equals: 010` and `text: on` mean what they say."""

    kind, max_bytes, max_values = "task", 4 * 1024 * 1024, 200_000
    instead_of_merging = 'Quote text that starts with "{". To vary a task, use "cases".'

    def scalar(self, node: yaml.Node, typed: bool, line: int) -> Any:
        return node.value


def read_tasks(path: Path) -> TaskFile:
    document = TaskDocument(str(path))
    if (root := document.read(path)) is None:
        raise InputError(f'{path}:1: is empty. Write "tasks:", and under it each name, instruction and check.')
    content = document.value(root, typed=False)
    given = _plain_keys(content)
    check_typed_version(given.get("version", VERSION), VERSION, path)
    problems = list(_repeats(given.get("tasks")))
    try:
        secrets = given.get("secrets")
        file = TaskFile.model_validate(content, context=list(secrets) if isinstance(secrets, dict) else [])
    except ValidationError as error:
        problems += [(_path(problem), _explain(problem)) for problem in error.errors()]
    if problems:
        placed = sorted((_line(root, where), what) for where, what in problems)
        raise InputError("\n".join(f"{document.place(line)}: {what}" for line, what in placed))
    return file


def read_secrets(file: TaskFile, path: Path) -> dict[str, str]:
    """From the environment of the process that holds the device, so that they cross no network."""
    secrets, problems = {name: os.environ.get(variable, "") for name, variable in file.secrets.items()}, Problems()
    for name in (name for name, value in secrets.items() if not value):
        problems.append(f"{path}: the secret {name} needs {file.secrets[name]} in the environment. Set it.")
    problems.report()
    for task in file.tasks if secrets else ():
        try:
            task.check_quoting(secrets)
        except UnsafeValue as error:
            problems.append(f"{path}: {task.name}: {error}.")
    problems.report()
    return secrets


def fill(text: str, values: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
    """Replaces {name} for the names in `values`. Other braces, such as awk's, stay."""
    return BLANK.sub(lambda found: escape(values[found[1]]) if found[1] in values else found[0], text)


def _plain_keys(given: Any) -> dict[str, Any]:
    return {plain_key(key): value for key, value in given.items()} if isinstance(given, dict) else {}


def _repeats(tasks: Any) -> Iterator[tuple[tuple[Any, ...], str]]:
    seen = set()
    for index, task in enumerate(tasks if isinstance(tasks, list) else ()):
        if isinstance(name := _plain_keys(task).get("name"), str):
            if name.lower() in seen:
                yield ("tasks", index), f'"{name}" is repeated. Rename one.'
            seen.add(name.lower())


def _blanks(texts: Iterable[str | None]) -> list[str]:
    return [name for text in texts for name in BLANK.findall(text or "")]


def _explain(problem: Mapping[str, Any]) -> str:
    key = [part for part in problem["loc"] if isinstance(part, str)][-1:]
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"]).rstrip(".") + ("" if problem["msg"].endswith("?") else ".")
    if problem["type"] == "missing":
        return f'"{key[0]}" is missing. Add it.'
    if problem["type"] == "too_short":
        return f'"{key[0]}" is empty. Fill it in.'
    if problem["type"] == "string_pattern_mismatch":
        return f'{key[0]} is {problem["input"]!r:.60}. Use only letters, digits, "_", "." and "-".'
    # What was typed is not shown for these, since it may be a command or a case with a password in it.
    if problem["type"] == "string_type":
        return f'{key[0]} is not text. Quote text that holds ": " or starts with a bracket.'
    if problem["type"] == "dict_type":
        return f'{key[0]} needs pairs of "name: value". Write it like {{name: value}}.'
    return refusal(key, problem)


def _path(problem: Mapping[str, Any]) -> tuple[Any, ...]:
    error = problem.get("ctx", {}).get("error")
    return (*problem["loc"], error.key) if isinstance(error, _UnknownKey) else problem["loc"]


def _line(node: yaml.Node, path: tuple[Any, ...]) -> int:
    line = node.start_mark.line
    for part in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            found = (
                (key.start_mark.line, child) for key, child in node.value if part in (key.value, plain_key(key.value))
            )
            line, node = next(found, (line, node))
    return line + 1
