"""The YAML file in which users write their own tasks. A device adds its own set-up and checks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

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

from rollout.devices.base import FREE_PLAY
from rollout.errors import InputError, Problems, refusal, suggest
from rollout.io.documents import Document, plain_key
from rollout.io.versions import check_typed_version
from rollout.types import Template

VERSION = 1
FREE_ENTRY: dict[str, Any] = {"name": "free", "instruction": "Look around.", "max_steps": 30}
FREE_TEMPLATE = Template(FREE_PLAY, FREE_ENTRY["max_steps"], split="tour", seeded=False, checked=False)
BLANK = re.compile(r"(?<!\$)\{([^\W\d]\w*)\}")

AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value] if value else [])
Lines = Annotated[list[str], AS_LIST]
Pairs = Annotated[dict[str, str], BeforeValidator(lambda value: value or {})]
File = TypeVar("File", bound="TaskFile")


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
    equals: str | None = None
    contains: str | None = Field(None, min_length=1)
    matches: str | None = Field(None, min_length=1)
    answer: str | None = Field(None, min_length=1)
    negate: bool = False

    @field_validator("matches")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"matches is no regular expression: {error}. Correct it") from error
        return pattern

    @property
    def tests(self) -> int:
        return sum(test is not None for test in (self.equals, self.contains, self.matches))

    @property
    def texts(self) -> list[str | None]:
        """Those in which blanks are filled."""
        return [self.equals, self.contains, self.matches, self.answer]

    def accepts(self, text: str, values: Mapping[str, str]) -> bool:
        """By its one test. Without one, any text passes."""
        if self.equals is not None:
            return text == fill(self.equals, values).strip()
        if self.contains:
            return fill(self.contains, values) in text
        return bool(re.search(fill(self.matches or "", values, re.escape), text))

    def is_answered(self, answer: str, values: Mapping[str, str]) -> bool:
        return answer.casefold().split() == fill(self.answer or "", values).casefold().split()


class TaskEntry(_Entry):
    name: str = Field(pattern=r"^[\w.-]+$")
    instruction: str = Field(min_length=1)
    unsaid: str = ""
    check: Sequence[Check] = []
    max_steps: int = Field(15, ge=1, le=10_000)
    app: str = ""
    split: str = Field("train", pattern=r"^[\w.-]+$")
    cases: Annotated[list[dict[str, str]], AS_LIST] = []
    setup: Lines = []
    teardown: Lines = []
    needs_finish: bool = True

    @model_validator(mode="after")
    def _complete(self, info: ValidationInfo) -> Self:
        """The context is the names of the file's secrets."""
        secrets = dict.fromkeys(info.context or (), "x")
        for case in self.cases:
            if case.keys() != self.cases[0].keys():
                raise ValueError(f"every case needs the same names as the first: {', '.join(self.cases[0])}")
        if both := sorted(secrets.keys() & self.values(0).keys()):
            raise ValueError(f'"{both[0]}" names both a secret and another value. Rename one')
        if shown := [name for name in blanks(self.shown) if name in secrets]:
            raise ValueError(
                f"{{{shown[0]}}} is a secret, but episodes store what the policy reads and types. Sign in during setup"
            )
        known = self.values(0) | secrets
        for name in self.names_used(known):
            if name not in known:
                raise ValueError(f"it uses {{{name}}}, which no case gives. {suggest(name, known)}")
        return self

    @property
    def shown(self) -> list[str]:
        """The texts that episodes store."""
        return [self.instruction, self.unsaid]

    def names_used(self, known: Iterable[str]) -> list[str]:
        return blanks([*self.shown, *(text for check in self.check for text in check.texts)])

    def template(self, revision: str) -> Template:
        traits: dict[str, Any] = {"split": self.split, "seeded": self.seeded, "checked": bool(self.check)}
        return Template(self.name, self.max_steps, self.app, revision=revision, cases=len(self.cases) or 1, **traits)

    @property
    def seeded(self) -> bool:
        return "{seed}" in self.model_dump_json()

    def values(self, seed: int) -> dict[str, str]:
        return {"seed": str(seed)} | (self.cases[seed % len(self.cases)] if self.cases else {})


class TaskFile(_Entry):
    version: int = VERSION
    secrets: Pairs = {}  # the environment variable of each
    tasks: Sequence[TaskEntry]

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


def read_task_file(path: Path, kind: type[File]) -> File:
    document = TaskDocument(str(path))
    if (root := document.read(path)) is None:
        raise InputError(f'{path}:1: is empty. Write "tasks:", and under it each name, instruction and check.')
    content = document.value(root, typed=False)
    given = _plain_keys(content)
    check_typed_version(given.get("version", VERSION), VERSION, path)
    problems = list(_repeats(given.get("tasks")))
    try:
        secrets = given.get("secrets")
        file = kind.model_validate(content, context=list(secrets) if isinstance(secrets, dict) else [])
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


def blanks(texts: Iterable[str | None]) -> list[str]:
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
