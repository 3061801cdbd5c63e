"""Turns a recipe, what it extends, and overrides into one checked Recipe."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from coach.algorithms.registry import DEFAULT, RecipeSchema
from coach.config.fields import KeyPath
from coach.config.schema import RECIPE_VERSION, Recipe
from coach.recipe.conflicts import conflicts
from coach.recipe.explaining import explain, known_keys, place_of
from coach.recipe.fitting import MODEL, Fitter
from coach.recipe.migrations import ADAPTIVE_N, upgrade, with_earlier_prompt
from coach.recipe.normalising import SUFFIXES, locate_files, locate_prompt, normalise
from coach.recipe.settings import Setting, layer_of, read_file, read_override
from coach.recipe.stages import stage_tree
from rollout import devices
from rollout.errors import InputError, suggest
from rollout.formats import BUILT_IN
from rollout.io.documents import dump_yaml
from rollout.io.paths import typed_path
from rollout.io.versions import check_typed_version

MAX_EXTENDS = 20
MAX_PROBLEMS = 20  # that one message lists

_SERVER = (("model", "base_url"), ("model", "args"))
_HERE = Path(__file__).parents[1]
SHIPPED = _HERE / "recipes" if (_HERE / "recipes").is_dir() else _HERE.parent / "recipes"  # a wheel, or a checkout
TINY_MODELS = SHIPPED / "tiny-models"  # these rebuild the built-in models, and are not suggested to users

Overrides = Sequence[str | list[Setting]]

log = logging.getLogger(__name__)


def load_recipe(recipe: str | Path, overrides: Overrides = ()) -> Recipe:
    """`recipe` is a file or the name of a shipped recipe. An override is "key.path=value", or a layer under those."""
    return _load(find_recipe(str(recipe), Path()), overrides)


def recipe_of_model(folder: Path, overrides: Overrides = ()) -> Recipe:
    """Every default, as it is for this model."""
    return _load(folder, [layer_of({"model.name": os.path.abspath(folder)}, str(folder)), *overrides])


def _load(path: Path, overrides: Overrides = (), starts: tuple[Path, ...] = ()) -> Recipe:
    """`starts` are the recipes that this one trains the starting model of."""
    if path in starts or len(starts) >= MAX_EXTENDS:
        raise InputError(f"{path}: recipes name each other in a circle. Name a model.")
    fitter, layers = Fitter(partial(_load, starts=(*starts, path))), [] if path.is_dir() else _layers(path, ())
    layers += [layer for layer in overrides if not isinstance(layer, str)]
    typed = [text for text in overrides if isinstance(text, str)]
    layers.append(list({s.key: s for text in typed for s in read_override(text)}.values()))
    settings: dict[KeyPath, Setting] = {}
    for layer in layers:
        before, settings = settings, _overlay(settings, [normalise(setting) for setting in layer], fitter)
    if ("model", "base_url") in settings and MODEL in settings:  # a server's name for its model is no path of ours
        settings[MODEL] = [setting for layer in layers for setting in layer if setting.key == MODEL][-1]
    _check_new_stages(before, layers[-1])
    lost = [
        f"{'.'.join(key)}={s.value}"
        for key, s in before.items()
        if key[0] == "model" and key[1:] and key not in settings
    ]
    if lost and any(setting.key == ("model", "name") for setting in layers[-1]):
        log.info("A new model.name drops the recipe's other model settings. To keep them, add: %s", " ".join(lost))
    checked = _check(_tree(settings, fitter), settings, lambda read: with_earlier_prompt(fitter.fit(read, settings)))
    for name in checked.stages:
        own = {key[2:]: setting for key, setting in settings.items() if key[:2] == ("stages", name)}
        _check(stage_tree(checked, name), own | {key: s for key, s in settings.items() if key not in own})
    # The order is written out, since a run's settings are compared key by key.
    order = checked.continual.model_copy(update={"order": checked.continual.order or list(checked.stages)})
    return checked.model_copy(update={"continual": order})


def _tree(settings: Mapping[KeyPath, Setting], fitter: Fitter) -> dict[str, Any]:
    tree: dict[str, Any] = {"algorithm": {"name": DEFAULT}}
    for setting in settings.values():
        if setting.key[:2] == ("format", "args") and str(fitter.format_in(settings)) in BUILT_IN:
            setting = locate_prompt(setting)
        _insert(tree, locate_files(setting) if str(_name("device", settings)) in devices.BUILT_IN else setting)
    return tree


def _check_new_stages(earlier: Mapping[KeyPath, Setting], typed: Sequence[Setting]) -> None:
    """An override that adds a stage, and gives it nothing to learn, has misspelt one."""
    known = {key[1] for key in earlier if key[0] == "stages" and key[1:]}
    own = [setting for setting in typed if setting.key[0] == "stages" and setting.key[1:]]
    meant = known | {setting.key[1] for setting in own if setting.key[2:3] in (("tasks",), ("data",))}
    for setting in own if known else ():
        if (name := setting.key[1]) not in meant:
            fix = f"{suggest(name, known)} To add one, give it tasks or data."
            raise InputError(f'{setting.place}: there is no stage "{name}". {fix}')


def _check(
    tree: dict[str, Any], settings: Mapping[KeyPath, Setting], complete: Callable[[Recipe], Recipe] = lambda read: read
) -> Recipe:
    try:
        checked = complete(RecipeSchema.model_validate(tree))
    except ValidationError as error:
        problems = [explain(problem, settings, tree) for problem in error.errors()[:MAX_PROBLEMS]]
        raise InputError("\n".join(problems)) from error
    if found := [f"{place_of(key, settings)}: {problem}" for key, problem in islice(conflicts(checked), MAX_PROBLEMS)]:
        raise InputError("\n".join(found))
    return checked


def dump_recipe(recipe: Recipe) -> str:
    return dump_yaml(recipe.model_dump())


def find_recipe(name: str, folder: Path, place: str = "") -> Path:
    path = folder / typed_path(name)
    for candidate in (path, Path(f"{path}.yaml")):
        if os.path.isfile(candidate):
            return candidate
    shipped = {each.stem: each for place in (SHIPPED, TINY_MODELS) for each in place.glob("*.yaml")}
    if (bare := name.lower().removesuffix(".yaml")) in shipped:
        return shipped[bare]
    fix = suggest(path.stem, [stem for stem, file in shipped.items() if file.parent == SHIPPED])
    raise InputError(f"{place}there is no recipe file {path}, nor a shipped one so named. {fix}")


def _layers(path: Path, children: tuple[Path, ...]) -> list[list[Setting]]:
    """The settings of each file in the chain, the most basic first."""
    settings = read_file(path)
    for setting in settings:  # first, since another version's keys would only give misleading errors
        if setting.key == ("version",):
            check_typed_version(setting.value, RECIPE_VERSION, setting.place)
    given = {".".join(setting.key): setting for setting in settings if setting.key != ("extends",)}
    current = upgrade({key: setting.value for key, setting in given.items()})
    if ADAPTIVE_N not in current and (gone := given.get(ADAPTIVE_N)) and gone.value:
        log.warning("%s: adaptive N has been removed. In further training, every screen gets N candidates.", gone.place)
    own = [given.get(key) or Setting(tuple(key.split(".")), current[key], str(path), path.parent) for key in current]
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


def _overlay(base: dict[KeyPath, Setting], layer: Sequence[Setting], fitter: Fitter) -> dict[KeyPath, Setting]:
    """A setting replaces all that was under its key, and a new `name` drops what its section inherited."""
    names = {s.key[0]: s.value for s in layer if s.key[1:] == ("name",)}
    before = {key: fitter.format_in(base) if key == "format" else _name(key, base) for key in names}
    dropped = {(key,) for key, name in names.items() if name != before[key]} | {setting.key for setting in layer}
    dropped |= set(fitter.outdated(base, layer))
    kept = {key: s for key, s in base.items() if not any(key[:size] in dropped for size in range(1, len(key) + 1))}
    if ("model",) in dropped and not any(s.key == ("model",) or s.key == _SERVER[0] for s in layer):
        kept |= {key: s for key, s in base.items() if key[:2] in _SERVER}  # or the name would be downloaded
    known = {key for key, _ in known_keys()} | {(name,) for name in RecipeSchema.model_fields}
    # null restores a default, and removes a stage or one of its changes.
    return kept | {s.key: s for s in layer if s.value is not None or not (s.key in known or s.key[0] == "stages")}


def _name(section: str, settings: Mapping[KeyPath, Setting]) -> Any:
    default = RecipeSchema.model_fields[section].default if section in RecipeSchema.model_fields else None
    return settings[section, "name"].value if (section, "name") in settings else getattr(default, "name", None)


def _insert(tree: dict[str, Any], setting: Setting) -> None:
    for part in setting.key[:-1]:
        if not isinstance(tree.setdefault(part, {}), dict):
            raise InputError(f'{setting.place}: "{part}" is set both as a value and as a section. Keep one.')
        tree = tree[part]
    tree[setting.key[-1]] = setting.value


def start_chain(recipe: Recipe) -> list[Recipe]:
    """The recipe, and those that train its starting model. The trainer reports a circle among them."""
    chain = [recipe]
    while chain[-1].model.name.endswith(SUFFIXES) and len(chain) < MAX_EXTENDS:
        chain.append(load_recipe(chain[-1].model.name))
    return chain
