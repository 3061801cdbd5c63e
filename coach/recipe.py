"""Turns a recipe, what it extends, and overrides into one checked Recipe."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from coach.conflicts import conflicts
from coach.continual.options import stage_order, stage_tree
from coach.schema import (
    ALGORITHM_SECTIONS,
    CUSTOM,
    RECIPE_VERSION,
    SERVED,
    Member,
    Recipe,
    Section,
    algorithm_kind,
    implied_by_version,
)
from coach.settings import Key, Setting, dotted, is_secret, read_file, read_override
from rollout.devices import ANDROID
from rollout.documents import dump_yaml, plain_key
from rollout.errors import InputError, refusal, suggest
from rollout.model import source
from rollout.paths import typed_path
from rollout.versions import check_typed_version

MAX_EXTENDS = 20
MAX_PROBLEMS = 20  # that one message lists
SUFFIXES = (".yaml", ".yml")

_DEVICE_PATHS = {("device", "args", name) for name in ("tasks", "checkout", "traces")}
_HERE = Path(__file__).parent
SHIPPED = _HERE / "recipes" if (_HERE / "recipes").is_dir() else _HERE.parent / "recipes"  # a wheel, or a checkout

Overrides = Sequence[str | list[Setting]]

log = logging.getLogger(__name__)


def load_recipe(recipe: str | Path, overrides: Overrides = ()) -> Recipe:
    """`recipe` is a file or the name of a shipped recipe. An override is "key.path=value", or a layer under those."""
    layers = _layers(find_recipe(str(recipe), Path()), ())
    layers += [layer for layer in overrides if not isinstance(layer, str)]
    typed = [text for text in overrides if isinstance(text, str)]
    layers.append(list({s.key: s for text in typed for s in read_override(text)}.values()))
    settings: dict[Key, Setting] = {}
    for layer in layers:
        before, settings = settings, _overlay(settings, [_normalise(setting) for setting in layer])
    _check_new_stages(before, layers[-1])
    lost = [
        f"model.{key[1]}={s.value}"
        for key, s in before.items()
        if key[0] == "model" and key[1:] and key not in settings
    ]
    if lost and any(setting.key == ("model", "name") for setting in layers[-1]):
        log.info("A new model.name drops the recipe's other model settings. To keep them, add: %s", " ".join(lost))
    tree: dict[str, Any] = {"algorithm": {"name": "ssma"}}
    for setting in settings.values():
        _insert(tree, _locate_files(setting) if _name("device", settings) in (*ANDROID, "mobilegym") else setting)
    checked = _check(tree, settings)
    for name in checked.stages:
        own = {key[2:]: setting for key, setting in settings.items() if key[:2] == ("stages", name)}
        _check(stage_tree(checked, name), own | {key: s for key, s in settings.items() if key not in own})
    # The order is written out, since a run's settings are compared key by key.
    order = checked.continual.model_copy(update={"order": checked.continual.order or list(checked.stages)})
    return checked.model_copy(update={"continual": order})


def _check_new_stages(earlier: Mapping[Key, Setting], typed: Sequence[Setting]) -> None:
    """An override that adds a stage, and gives it nothing to learn, has misspelt one."""
    known = {key[1] for key in earlier if key[0] == "stages" and key[1:]}
    own = [setting for setting in typed if setting.key[0] == "stages" and setting.key[1:]]
    meant = known | {setting.key[1] for setting in own if setting.key[2:3] in (("tasks",), ("data",))}
    for setting in own if known else ():
        if (name := setting.key[1]) not in meant:
            fix = f"{suggest(name, known)} To add one, give it tasks or data."
            raise InputError(f'{setting.place}: there is no stage "{name}". {fix}')


def stage_recipe(recipe: Recipe, name: str, model: str) -> Recipe:
    """It has no tests of its own, since all stages are tested after it."""
    tree = stage_tree(recipe, name)
    fresh = recipe.model.fresh_critic and name == stage_order(recipe)[0]  # later stages go on with its critic
    start = tree["model"] | {"name": model, "fresh_critic": fresh}
    return Recipe.model_validate(tree | {"model": start, "eval": tree["eval"] | {"tests": "none"}})


def _check(tree: dict[str, Any], settings: Mapping[Key, Setting]) -> Recipe:
    try:
        checked = Recipe.model_validate(tree)
    except ValidationError as error:
        problems = [_explain(problem, settings, tree) for problem in error.errors()[:MAX_PROBLEMS]]
        raise InputError("\n".join(problems)) from error
    if found := [f"{_place(key, settings)}: {problem}" for key, problem in islice(conflicts(checked), MAX_PROBLEMS)]:
        raise InputError("\n".join(found))
    return checked


def dump_recipe(recipe: Recipe) -> str:
    return dump_yaml(recipe.model_dump())


def find_recipe(name: str, folder: Path, place: str = "") -> Path:
    path = folder / typed_path(name)
    shipped = {each.stem: each for each in SHIPPED.glob("*.yaml")}
    for candidate in (path, Path(f"{path}.yaml")):
        if os.path.isfile(candidate):
            return candidate
    if (bare := name.lower().removesuffix(".yaml")) in shipped:
        return shipped[bare]
    raise InputError(
        f"{place}there is no recipe file {path}, nor a shipped one so named. {suggest(path.stem, shipped)}"
    )


def _layers(path: Path, children: tuple[Path, ...]) -> list[list[Setting]]:
    """The settings of each file in the chain, the most basic first."""
    settings = read_file(path)
    for setting in settings:  # first, since another version's keys would only give misleading errors
        if setting.key == ("version",):
            check_typed_version(setting.value, RECIPE_VERSION, setting.place)
    own = [setting for setting in settings if setting.key != ("extends",)]
    implied = implied_by_version({".".join(setting.key): setting.value for setting in own})
    own += [Setting(tuple(key.split(".")), value, str(path), path.parent) for key, value in implied.items()]
    parent = next((setting for setting in settings if setting.key == ("extends",)), None)
    if parent is None:
        return [own]
    if not isinstance(parent.value, str):
        raise InputError(f"{parent.place}: extends takes one recipe. Give a file or a shipped name, such as phone.")
    chain, target = (*children, path.resolve()), find_recipe(parent.value, path.parent, f"{parent.place}: ")
    if target.resolve() == chain[-1] and (SHIPPED / target.name).is_file():
        target = SHIPPED / target.name  # a user's phone.yaml may extend ours
    if target.resolve() in chain or len(chain) >= MAX_EXTENDS:
        raise InputError(
            f"{parent.place}: extends runs in a circle, or past the limit of {MAX_EXTENDS} files. Remove one link."
        )
    return [*_layers(target, chain), own]


def _normalise(setting: Setting) -> Setting:
    """Makes paths absolute, and built-in names lower case."""
    if setting.key[0] == "stages" and setting.key[2:]:
        return replace(_normalise(replace(setting, key=setting.key[2:])), key=setting.key)
    if setting.key == ("data", "images") and isinstance(setting.value, str):
        return replace(setting, value=_absolute(setting.value, setting))
    if setting.key[0] in SERVED:
        _refuse_secret(setting)
    if setting.key[:2] == ("grounder", "routes") and setting.key[3:]:
        return replace(_normalise(replace(setting, key=("grounder", *setting.key[3:]))), key=setting.key)
    if setting.key == ("grounder", "args", "model") and isinstance(setting.value, str):
        return replace(_normalise(replace(setting, key=("model", "name"))), key=setting.key)
    if setting.key == ("prm", "parts") and isinstance(setting.value, list):
        return replace(setting, value=[_normalise_part(part, setting) for part in setting.value])
    if setting.key in (("algorithm", "data"), ("data", "train"), ("data", "test")) and setting.value is not None:
        paths = setting.value if isinstance(setting.value, list) else [setting.value]
        return replace(setting, value=[_absolute(path, setting) if isinstance(path, str) else path for path in paths])
    if setting.key[1:] != ("name",) or not isinstance(name := setting.value, str):
        return setting
    file, colon, attribute = name.rpartition(":")
    if setting.key[0] == "model":
        if name.lower() in (*source.SHIPPED, *source.UNTRAINED):
            return replace(setting, value=name.lower())
        path = setting.folder / typed_path(name)
        is_path = name.startswith((".", "~", "runs/")) or name.endswith(SUFFIXES) or os.path.exists(path)
        return replace(setting, value=os.path.abspath(path)) if is_path else setting
    if file.endswith(".py"):
        return replace(setting, value=f"{_absolute(file, setting)}:{attribute}")
    return setting if colon else replace(setting, value=name.lower())


def _normalise_part(given: Any, parts: Setting) -> Any:
    """A part may be just a name."""
    part = {plain_key(key): value for key, value in given.items()} if isinstance(given, dict) else {"name": given}
    if "name" in part:
        part["name"] = _normalise(replace(parts, key=("prm", "name"), value=part["name"])).value
    return part


def _refuse_secret(setting: Setting) -> None:
    """Prompts are free text, so of a value only its keys and addresses are looked at."""
    for value in setting.value if isinstance(setting.value, list) else [setting.value]:
        for key, each in dotted({".".join(setting.key): value}).items():
            if is_secret(key, each if key.lower().endswith("url") else ""):
                fix = "Put it in an environment variable. An llm judge reads $OPENAI_API_KEY, or the one in api_key_env"
                raise InputError(f"{setting.place}: {key} holds a secret, which the run would store. {fix}.")


def _absolute(path: str, setting: Setting) -> str:
    return os.path.abspath(setting.folder / typed_path(path))


def _locate_files(setting: Setting) -> Setting:
    """The built-in devices' paths are relative to the recipe that holds them, like every other."""
    if setting.key in _DEVICE_PATHS and isinstance(setting.value, str):
        return replace(setting, value=_absolute(setting.value, setting))
    return setting


def _overlay(base: dict[Key, Setting], layer: Sequence[Setting]) -> dict[Key, Setting]:
    """A setting replaces all that was under its key, and a new `name` drops what its section inherited."""
    renamed = {s.key[:1] for s in layer if s.key[1:] == ("name",) and s.value != _name(s.key[0], base)}
    dropped = renamed | {setting.key for setting in layer}
    kept = {key: s for key, s in base.items() if not any(key[:size] in dropped for size in range(1, len(key) + 1))}
    known = {key for key, _ in _keys()} | {(name,) for name in Recipe.model_fields}
    # null restores a default, and removes a stage or one of its changes.
    return kept | {s.key: s for s in layer if s.value is not None or not (s.key in known or s.key[0] == "stages")}


def _name(section: str, settings: Mapping[Key, Setting]) -> Any:
    default = Recipe.model_fields[section].default if section in Recipe.model_fields else None
    return settings[section, "name"].value if (section, "name") in settings else getattr(default, "name", None)


def _insert(tree: dict[str, Any], setting: Setting) -> None:
    for part in setting.key[:-1]:
        if not isinstance(tree.setdefault(part, {}), dict):
            raise InputError(f'{setting.place}: "{part}" is set both as a value and as a section. Keep one.')
        tree = tree[part]
    tree[setting.key[-1]] = setting.value


def _keys() -> Iterator[tuple[Key, type[Section]]]:
    for name, field in Recipe.model_fields.items():
        sections = ALGORITHM_SECTIONS.values() if name == "algorithm" else [type(field.default)]
        for section in sections:
            if issubclass(section, Section):
                yield from (((name, key), section) for key in section.model_fields)


def _place(key: Key, settings: Mapping[Key, Setting]) -> str:
    related = (s.place for k, s in settings.items() if k[: len(key)] == key or key[: len(k)] == k)
    return next(related, "recipe")


def _explain(problem: Any, settings: Mapping[Key, Setting], tree: dict[str, Any]) -> str:
    key = tuple(str(part) for part in problem["loc"])
    if key == ("algorithm",) and not isinstance(problem["input"], dict):
        problem = problem | {"type": "model_type"}
    elif key[0] == "algorithm":
        key = ("algorithm", "name") if problem["type"].startswith("union_tag") else (key[0], *key[2:])
    place, name, given = _place(key, settings), ".".join(key), problem["input"]
    if problem["type"] == "missing":
        return f'{_place(key[:-1], settings)}: "{name}" is missing. Give it a value.'
    if problem["type"] == "extra_forbidden":
        return f'{place}: unknown key "{name}". {_likely_key(key, tree)}'
    if problem["type"].startswith("union_tag"):
        return f'{place}: there is no algorithm "{given.get("name")}". Choose from: {", ".join(ALGORITHM_SECTIONS)}.'
    if key[0] == "stages":
        return f'{place}: "{name}" takes settings. Write it like "stages: {{shop: {{tasks.train: shop.*}}}}".'
    if problem["type"] in ("model_type", "model_attributes_type"):
        example = next(".".join(known) for known, _ in _keys() if known[0] == key[0])
        return f'{place}: "{name}" is a section, not a value. Set one of its keys, such as {example}.'
    return f"{place}: {refusal(key, problem)}"


def _likely_key(key: Key, tree: dict[str, Any]) -> str:
    if key[:2] == ("prm", "parts"):
        return suggest(key[-1], Member.model_fields)
    algorithm = algorithm_kind(tree["algorithm"])
    active = [k for k, section in _keys() if k[0] != "algorithm" or section is ALGORITHM_SECTIONS.get(str(algorithm))]
    owners = [name for name, section in ALGORITHM_SECTIONS.items() if key[-1] in section.model_fields]
    if key[0] == "algorithm" and owners and algorithm != CUSTOM:
        return f"It is for algorithm.name {' or '.join(owners)}. Remove it, or change the algorithm."
    if key[0] in ("deepspeed", "zero", "distributed"):
        return "Ranks and DeepSpeed are set in the section cluster, as in cluster.zero=2."
    siblings = [k[1] for k in active if k[0] == key[0]] if len(key) > 1 else [*Recipe.model_fields, "extends"]
    near = get_close_matches(key[-1], siblings, cutoff=0.8)
    if not near and (elsewhere := [".".join(k) for k in [*active, ("seed",)] if k[-1] == key[-1]]):
        return f"It belongs in another section: {' or '.join(elsewhere)}."
    hint = f" The plug-in's own options go under {key[0]}.args." if {"name", "args"} <= set(siblings) else ""
    return suggest(key[-1], siblings) + hint
