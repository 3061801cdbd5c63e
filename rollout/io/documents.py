"""Reads YAML that people typed, within limits, and names the place of each mistake."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from rollout.errors import InputError

MAX_DEPTH = 20
ALIAS_GROWTH = 4  # times the largest file, for all text once aliases are expanded

_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$")
_PASTED = {
    "```": "Remove the lines of ```, which came with the pasted text",
    "\t": "Replace the tab with spaces",
    "\xa0": "Replace the no-break space, which came with the pasted text, with a plain one",
}
_PLAIN = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "timestamp", "map", "seq")}


class _Loader(yaml.CSafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


for _class in (_Loader, _Dumper):  # PyYAML takes 1e-5 for text
    _class.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))


def dump_yaml(tree: Any) -> str:
    """What `Document` reads back as the same values."""
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class Document:
    """A recipe, unless a subclass says otherwise."""

    kind, max_bytes, max_values = "recipe", 256 * 1024, 20_000
    instead_of_merging = 'To reuse settings, use "extends".'

    def __init__(self, name: str, numbered: bool = True) -> None:
        self.name, self.numbered = name, numbered

    def read(self, path: Path) -> yaml.Node | None:
        try:
            with path.open("rb") as file:
                data = file.read(self.max_bytes + 1)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}. Name a {self.kind} file.") from error
        if len(data) > self.max_bytes:
            limit = f"{self.max_bytes // 1024} KB for a {self.kind}"
            raise InputError(f"{path}: is over the limit of {limit}. Is it the right file?")
        return self.compose(data)

    def compose(self, data: str | bytes) -> yaml.Node | None:
        try:
            self._check_size(data)
            return yaml.compose(data, _Loader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may meet its own limit first
                raise self._too_deep(line) from error
            raise InputError(f"{self.place(line)}: is not valid YAML: {error.problem}. {_fix(data, line)}.") from error
        except (yaml.YAMLError, UnicodeError) as error:
            raise InputError(f"{self.name}: is not text: {str(error).splitlines()[0]}. Save it as UTF-8.") from error

    def value(self, node: yaml.Node, typed: bool, depth: int = 0, line: int = 1) -> Any:
        """Unless `typed`, scalars stay text for a schema to convert, which spares users YAML's guesses."""
        self.check(node, depth, line)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, typed, depth + 1, line) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {name.value: self.value(item, typed, depth + 1, line) for name, item in self.entries(node)}
        return self.scalar(node, typed, line)

    def scalar(self, node: yaml.Node, typed: bool, line: int) -> Any:
        if node.tag.endswith("null"):
            return None
        if node.tag.endswith("timestamp") or not (
            typed or (node.tag.endswith("float") and _EXPONENT.match(node.value))
        ):
            return node.value
        try:
            value = yaml.constructor.SafeConstructor().construct_object(node)
            if value != value:  # NaN, which would differ from itself when the run resumes
                raise ValueError
            return value
        except (yaml.YAMLError, ValueError, KeyError, IndexError) as error:
            raise InputError(f'{self.place(line)}: cannot read "{node.value[:40]}". Quote it if it is text.') from error

    def entries(self, node: yaml.MappingNode) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        seen = set()
        for name, child in node.value:
            place = self.place(name.start_mark.line + 1)
            if not isinstance(name, yaml.ScalarNode) or name.tag.endswith("merge"):
                raise InputError(f"{place}: a key must be a plain word. {self.instead_of_merging}")
            if name.value in seen:
                raise InputError(f'{place}: "{name.value}" is repeated. Keep one, and move the other\'s lines into it.')
            seen.add(name.value)
            yield name, child

    def check(self, node: yaml.Node, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise self._too_deep(line)
        if node.tag not in _PLAIN:
            raise InputError(f"{self.place(line)}: {node.tag} is not a plain value. Remove the tag or quote the text.")

    def place(self, line: int) -> str:
        return f"{self.name}:{line}" if self.numbered else self.name

    def _check_size(self, data: str | bytes) -> None:
        """Measures the document as if its aliases were expanded, before any of it is built."""
        values = characters = 0.0
        anchors: dict[str | None, tuple[float, float]] = {}
        begun: list[tuple[str | None, float, float]] = []
        for event in yaml.parse(data, _Loader):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = 1, len(event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                anchors[event.anchor] = math.inf, 0  # until it ends: an alias inside it would never end
                begun.append((event.anchor, values, characters))
                values += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, *before = begun.pop()
                anchors[anchor] = values - before[0], characters - before[1]
            if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
                more = anchors.get(event.anchor, (0, 0))
                values, characters = values + more[0], characters + more[1]
            line = event.start_mark.line + 1 if event.start_mark else 1
            if len(begun) > MAX_DEPTH:
                raise self._too_deep(line)
            if values > self.max_values or characters > ALIAS_GROWTH * self.max_bytes:
                limit = f"{self.max_values:,} keys and values, or {ALIAS_GROWTH * self.max_bytes // 2**20} MB of text"
                raise InputError(f"{self.place(line)}: is past the limit of {limit}. Remove some values or aliases.")

    def _too_deep(self, line: int) -> InputError:
        return InputError(f"{self.place(line)}: is nested past the limit of {MAX_DEPTH} levels. Flatten it.")


def _fix(data: str | bytes, line: int) -> str:
    """What is wrong is often invisible, and on the line before the one that YAML blames."""
    lines = (data if isinstance(data, str) else data.decode(errors="replace")).split("\n")
    near = "\n".join(lines[max(0, line - 2) : line])
    usual = 'Indent with spaces, put a plain space after each ":", and quote text that holds punctuation'
    return next((fix for sign, fix in _PASTED.items() if sign in near), usual)


@lru_cache(maxsize=1024)
def plain_key(name: str) -> str:
    """Case, hyphens and spaces do not matter in a key."""
    return re.sub(r"-|\s+", "_", name.strip().lower())
