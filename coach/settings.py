"""Reads YAML and overrides into flat settings that remember where each was written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rollout.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 * 1024, 20, 20_000

Key = tuple[str, ...]

_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$")
_PLAIN = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "timestamp", "map", "seq")}


@dataclass(frozen=True)
class Setting:
    key: Key
    value: Any
    place: str
    folder: Path  # what a path in the value is relative to


class _Loader(yaml.SafeLoader):
    """Reads 1e-5 as a number, and refuses deep nesting before it costs anything."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested past the limit of {MAX_DEPTH}", problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))


def read_file(path: Path) -> list[Setting]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Name a recipe file.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_BYTES // 1024} KB for a recipe. Is it the right file?")
    reader = _Reader(str(path), path.parent, numbered=True)
    root = reader.compose(data)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f'{path}:1: holds no settings. Write lines of "key: value", such as "extends: phone".')
    return _refuse_repeats(list(reader.flatten((), root, 1)))


def read_override(text: str) -> list[Setting]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f'override "{text}": is not of the form key.path=value. Write it like actor.lr=1e-5.')
    if not value.strip():
        raise InputError(f'override "{text}": has no value. Write one after "=", or null for the default.')
    reader = _Reader(f'override "{text[:80]}"', Path.cwd(), numbered=False)
    root = reader.compose(value) or yaml.ScalarNode("tag:yaml.org,2002:str", value)
    return _refuse_repeats(list(reader.flatten(_extend((), key), root, 1)))


class _Reader:
    def __init__(self, name: str, folder: Path, numbered: bool) -> None:
        self.name, self.folder, self.numbered = name, folder, numbered
        self.values = 0

    def compose(self, data: str | bytes) -> yaml.Node | None:
        try:
            return yaml.compose(data, _Loader)
        except yaml.MarkedYAMLError as error:
            place = self._place(error.problem_mark.line + 1 if error.problem_mark else 1)
            fix = 'Indent with spaces, put a plain space after each ":", and quote text that holds punctuation'
            raise InputError(f"{place}: is not valid YAML: {error.problem}. {fix}.") from error
        except yaml.YAMLError as error:
            raise InputError(f"{self.name}: is not text: {str(error).splitlines()[0]}. Save it as UTF-8.") from error

    def flatten(self, key: Key, node: yaml.Node, line: int) -> Iterator[Setting]:
        self._count(node, len(key), line)
        if isinstance(node, yaml.MappingNode) and len(key) < 3 and (node.value or key[1:] != ("args",)):
            for name, child in self._entries(node):
                yield from self.flatten(_extend(key, name.value), child, name.start_mark.line + 1)
        elif node.value == "" and node.tag.endswith("null"):
            is_section = key[1:] == ("args",) or (len(key) == 1 and key[0] not in ("extends", "seed", "version"))
            if not is_section:  # a section whose keys are all commented out changes nothing
                raise InputError(f'{self._place(line)}: "{".".join(key)}" has no value. Give one, or remove the line.')
        else:
            # Outside plug-in arguments the schema knows each type, which spares users YAML's guesses.
            yield Setting(key, self._value(node, "args" in key, len(key), line), self._place(line), self.folder)

    def _value(self, node: yaml.Node, typed: bool, depth: int, line: int) -> Any:
        self._count(node, depth, line)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, typed, depth + 1, line) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return {name.value: self._value(item, typed, depth + 1, line) for name, item in self._entries(node)}
        if node.tag.endswith("null"):
            return None
        if node.tag.endswith("timestamp") or not (
            typed or (node.tag.endswith("float") and _EXPONENT.match(node.value))
        ):
            return node.value
        try:
            return _Loader("").construct_object(node)
        except (yaml.YAMLError, ValueError, KeyError, IndexError) as error:
            raise InputError(
                f'{self._place(line)}: cannot read "{node.value[:40]}". Quote it if it is text.'
            ) from error

    def _entries(self, node: yaml.MappingNode) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        seen = set()
        for name, child in node.value:
            place = self._place(name.start_mark.line + 1)
            if not isinstance(name, yaml.ScalarNode) or name.tag.endswith("merge"):
                raise InputError(f'{place}: a key must be a plain word. To reuse settings, use "extends".')
            if name.value in seen:
                raise InputError(f'{place}: "{name.value}" is repeated. Keep one, and move the other\'s lines into it.')
            seen.add(name.value)
            yield name, child

    def _count(self, node: yaml.Node, depth: int, line: int) -> None:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            limit = f"{MAX_VALUES} values, {MAX_DEPTH} deep"
            raise InputError(f"{self._place(line)}: is past the limit of {limit}. Remove some values or aliases.")
        if node.tag not in _PLAIN:
            raise InputError(f"{self._place(line)}: {node.tag} is not a plain value. Remove the tag or quote the text.")

    def _place(self, line: int) -> str:
        return f"{self.name}:{line}" if self.numbered else self.name


def _extend(key: Key, name: str) -> Key:
    """Dots nest. Case and hyphens do not matter, except in a plug-in's own arguments."""
    for part in name.strip().split("."):
        key = (*key, part if "args" in key else re.sub(r"[- ]", "_", part.lower()))
    return key


def _refuse_repeats(settings: list[Setting]) -> list[Setting]:
    first: dict[Key, Setting] = {}
    for setting in settings:
        if (earlier := first.setdefault(setting.key, setting)) is not setting:
            raise InputError(f'{setting.place}: "{".".join(setting.key)}" is also set at {earlier.place}. Keep one.')
    return settings
