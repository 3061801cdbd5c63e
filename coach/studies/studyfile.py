"""Reads a study file, and the command line's changes to it, into settings that remember their place."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from coach.config.fields import KeyPath
from coach.config.schema import Recipe
from coach.recipe.loading import SHIPPED
from coach.recipe.normalising import SUFFIXES
from coach.recipe.settings import Reader, Setting, extend_key, read_override, refuse_repeats
from rollout.errors import InputError, Problems, suggest
from rollout.io.documents import plain_key
from rollout.io.paths import typed_path
from rollout.io.versions import check_typed_version

VERSION = 1
MAX_ARMS = 100

_ARM_KEYS = ("recipe", "overrides", "seeds", "per_run")
STUDY_KEYS = (*_ARM_KEYS, "version", "resources", "compare", "arms")
_SECTIONS = ("resources", "per_run", "compare")
_ARM_NAME = re.compile(r"\w([\w.+=-]{0,62}[\w+])?", re.ASCII)
_RESERVED = re.compile(r"comparison\..*|(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE)  # ours; Windows'


@dataclass(frozen=True)
class StudyLayer:
    """What the study, one arm or the command line says."""

    place: str
    settings: dict[KeyPath, Setting] = field(default_factory=dict)
    overrides: list[Setting] = field(default_factory=list)  # of the recipe


@dataclass(frozen=True)
class StudyFile:
    common: StudyLayer
    arms: dict[str, StudyLayer]
    typed: StudyLayer

    def layers(self, arm: str | None = None) -> list[StudyLayer]:
        """The weakest first."""
        return [self.common, *([self.arms[arm]] if arm else []), self.typed]

    def settings(self, arm: str | None = None) -> dict[KeyPath, Setting]:
        """null restores a key's or a section's default, as in a recipe."""
        merged: dict[KeyPath, Setting] = {}
        for setting in (setting for layer in self.layers(arm) for setting in layer.settings.values()):
            merged = {key: each for key, each in merged.items() if key[: len(setting.key)] != setting.key}
            if setting.value is not None:
                merged[setting.key] = setting
        return merged


def find_study(name: str) -> Path:
    path = typed_path(name)
    for candidate in (path, *(Path(f"{path}{suffix}") for suffix in SUFFIXES)):
        if os.path.isfile(candidate):
            return candidate
    shipped = {each.stem: each for each in (SHIPPED / "studies").glob("*.yaml")}
    for stem, file in shipped.items():
        if plain_key(stem) == plain_key(name).removesuffix(".yaml"):
            return file
    fix = suggest(path.stem, shipped) if shipped else "Name a YAML file."
    raise InputError(f"there is no study file {path}, nor a shipped one so named. {fix}")


def read_study(path: Path, typed: Sequence[str], problems: Problems) -> StudyFile:
    """Raises only if the file as a whole is of no use. A bad entry goes to `problems`, and is left out."""
    reader = _StudyReader(path, problems)
    root = reader.read(path)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f'{path}:1: holds no study. Write "recipe: phone", "seeds: [1, 2, 3]" and "arms:".')
    reader.check_version(root)
    common = reader.layer(root, 1, STUDY_KEYS)
    if not reader.arms and not problems:
        problems.append(f'{path}:1: has no arms. Add "arms:", and under it lines such as "baseline: {{}}".')
    return StudyFile(common, reader.arms, _read_typed(typed, problems))


class _StudyReader(Reader):
    kind = "study"
    instead_of_merging = 'Settings for every arm go under the study\'s own "overrides".'

    def __init__(self, path: Path, problems: Problems) -> None:
        super().__init__(str(path), path.parent, numbered=True)
        self.problems = problems
        self.arms: dict[str, StudyLayer] = {}

    def check_version(self, root: yaml.MappingNode) -> None:
        """Comes first, since another version's keys would only give misleading errors."""
        for name, node in self.entries(root):
            if plain_key(name.value) == "version":
                check_typed_version(self.value(node, typed=False), VERSION, self.place(name.start_mark.line + 1))

    def layer(self, node: yaml.Node, line: int, known: Sequence[str]) -> StudyLayer:
        settings: list[Setting] = []
        overrides: list[Setting] = []
        for name, child, at in self._lines(node, line, "{overrides: {algorithm.candidates: 1}}"):
            key = extend_key((), name)
            with self.problems.noted():
                if key[0] not in known or (key[0] in ("arms", "version") and key[1:]):
                    raise InputError(f'{self.place(at)}: unknown key "{name}". {_likely_key(key, known)}')
                if key == ("arms",):
                    self._read_arms(child, at)
                elif key == ("overrides",):
                    for inner, value, inner_line in self._lines(child, at, "{actor.lr: 1e-5}"):
                        overrides += self.flatten(extend_key((), inner), value, inner_line)
                elif key[0] == "overrides":
                    overrides += self.flatten(key[1:], child, at)
                elif key[0] not in _SECTIONS and child.value == "":
                    raise InputError(f'{self.place(at)}: "{name}" has no value. Give one, or remove the line.')
                else:
                    settings += self.flatten(key, child, at)
        for group in (settings, overrides):
            with self.problems.noted():
                refuse_repeats(group)
        return _checked_layer(self.place(line), settings, overrides, self.problems)

    def _read_arms(self, node: yaml.Node, line: int) -> None:
        arms = list(self._lines(node, line, "{ssma: {}, sssa: {overrides: {algorithm.candidates: 1}}}"))
        if len(self.arms) + len(arms) > MAX_ARMS:
            raise InputError(
                f"{self.place(line)}: has {len(arms)} arms, past the limit of {MAX_ARMS}. Split the study."
            )
        for name, child, at in arms:
            with self.problems.noted():
                if not _ARM_NAME.fullmatch(name) or _RESERVED.fullmatch(name):
                    raise InputError(
                        f"{self.place(at)}: {name!r:.70} cannot name an arm's folder. Choose another, of up to 64 "
                        'ASCII letters, digits and "_", with ".", "+", "=" or "-" between them.'
                    )
                if twin := next((other for other in self.arms if other.lower() == name.lower()), None):
                    raise InputError(
                        f'{self.place(at)}: "{name}" and "{twin}" are one folder on some disks. Rename one.'
                    )
                self.arms[name] = self.layer(child, at, _ARM_KEYS)

    def _lines(self, node: yaml.Node, line: int, example: str) -> Iterator[tuple[str, yaml.Node, int]]:
        self.check(node, 0, line)
        if isinstance(node, yaml.MappingNode):
            yield from ((name.value, child, name.start_mark.line + 1) for name, child in self.entries(node))
        elif not node.tag.endswith("null"):
            raise InputError(f'{self.place(line)}: expected "key: value" pairs. Write it like {example}.')


def _read_typed(texts: Sequence[str], problems: Problems) -> StudyLayer:
    latest: dict[KeyPath, Setting] = {}
    for text in texts:
        with problems.noted():
            latest |= {setting.key: setting for setting in read_override(text)}
    settings = [setting for key, setting in latest.items() if key[0] in ("seeds", *_SECTIONS)]
    overrides = [setting for setting in latest.values() if setting not in settings]
    return _checked_layer("command line", settings, overrides, problems)


def _checked_layer(place: str, settings: list[Setting], overrides: list[Setting], problems: Problems) -> StudyLayer:
    layer = StudyLayer(place)
    for setting in settings:
        with problems.noted():
            _check_key(setting)
            layer.settings[setting.key] = setting
    for setting in overrides:
        if setting.key[0] == "seed":
            problems.append(f'{setting.place}: a study sets each run\'s seed. Use "seeds" instead, as in seeds=1,2,3.')
        else:
            layer.overrides.append(setting)
    return layer


def _check_key(setting: Setting) -> None:
    head, *rest = setting.key
    if head not in _SECTIONS and rest:
        example = "[1, 2, 3]" if head == "seeds" else "phone"
        raise InputError(f'{setting.place}: "{head}" takes a value, not keys. Write it like "{head}: {example}".')
    if head in _SECTIONS and not rest and setting.value is not None:
        example = "target" if head == "compare" else "cores"
        raise InputError(f'{setting.place}: "{head}" is a section. Set one of its keys, such as {head}.{example}.')


def _likely_key(key: KeyPath, known: Sequence[str]) -> str:
    if key[0] == "extends":
        return 'Is this a recipe? A study names its recipe with "recipe", and lists "arms".'
    if key[0] in Recipe.model_fields and key[0] not in ("seed", "version"):
        return 'A recipe\'s keys go under "overrides".'
    if key[0] in STUDY_KEYS and key[0] not in known:
        return "It holds for the whole study. Move it out of the arm."
    return 'Indent each arm under "arms:".' if key[0] == "arms" else suggest(key[0], known)
