"""Fits a recipe to its model and algorithm: the format, image size, reply length and PRM, where it leaves them open.

What is filled in here does not count among a section's `model_fields_set`, so a run that has begun can keep its own.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from coach.config.fields import KeyPath, Section
from coach.config.models import GrounderConfig
from coach.config.schema import Recipe
from coach.recipe.normalising import SUFFIXES, is_of_run
from coach.recipe.prompts import kept_prompts
from coach.recipe.recognising import REPLY_TOKENS, THINKING_TOKENS, Habits, is_ours, recognise
from coach.recipe.settings import Setting
from rollout.errors import InputError, SettingError
from rollout.formats import AGENTS
from rollout.model.source import find_source

MODEL, FORMAT, LENGTH = ("model", "name"), ("format", "name"), ("collection", "max_tokens")
SERVED_TOKENS = 4096
_TIED = (*AGENTS, "compact")  # to some models. Any can be asked in the other formats
_GROUNDERS, _GROUNDING = ("local", "endpoint"), "ui-tars-1.5"  # those that take a format, and their default

Settings = Mapping[KeyPath, Setting]
S = TypeVar("S", bound=Section)

log = logging.getLogger(__name__)


class Fitter:
    def __init__(self, load: Callable[[Path], Recipe]) -> None:
        """`load` reads the recipe of a model that is itself a run or a recipe."""
        self._load, self._known = load, dict[str, Habits | None]()

    def format_in(self, settings: Settings) -> Any:
        if FORMAT in settings:
            return settings[FORMAT].value
        return habits.format if (habits := self._habits_in(settings)) else "compact"

    def outdated(self, settings: Settings, layer: Sequence[Setting]) -> list[KeyPath]:
        """What was chosen for a model that this layer replaces, and does not suit the new one."""
        given = {setting.key: setting for setting in layer}
        if (
            MODEL not in given
            or MODEL not in settings
            or not any(key[0] == "format" or key == LENGTH for key in settings)
        ):
            return []
        new = self._habits_in(given)
        if not new or FORMAT in given or (before := self.format_in(settings)) not in _TIED or before == new.format:
            return []
        if FORMAT in settings and not new.certain:
            return []
        if FORMAT in settings and (old := self._habits_in(settings)) and old.format == new.format:
            return []  # the recipe teaches such models another format on purpose
        keys = [key for key in settings if key[0] == "format"]
        length = str(settings[LENGTH].value) if LENGTH in settings else ""
        keys += [LENGTH] * (length.isdecimal() and int(length) < (new.max_tokens or _length_for(new.format, {}) or 0))
        if keys := [key for key in keys if key not in given]:
            dropped = " ".join(".".join(key) for key in keys)
            log.info("%s has its own format, %s. That drops the recipe's %s.", given[MODEL].value, new.format, dropped)
        return keys

    def fit(self, recipe: Recipe, settings: Settings) -> Recipe:
        if recipe.needs.probes and recipe.needs.prm_scores and "name" not in recipe.prm.model_fields_set:
            recipe = recipe.model_copy(update={"prm": _assuming(recipe.prm, name="online")})
        if MODEL in settings and FORMAT in settings and is_of_run(settings[MODEL]):
            return recipe  # even its null is a value that it has trained with
        habits, format = self.habits(recipe.model.name), recipe.format
        if habits and FORMAT not in settings:
            format = _assuming(format, name=habits.format, args={**habits.args, **format.args})
            if not habits.certain:
                _announce(recipe.model.name, habits.format)
        length = habits.max_tokens if habits and habits.format == format.name else None
        if not is_ours(recipe.model.name):
            length = length or _length_for(format.name, format.args)
        collection, model = recipe.collection, recipe.model
        if length and LENGTH not in settings:
            collection = _assuming(collection, max_tokens=length)
        if habits and model.max_pixels is None:
            model = _assuming(model, max_pixels=habits.max_pixels)
        if "four_bit" not in model.model_fields_set and self._in_four_bits(model.name):
            model = _assuming(model, four_bit=True)
        fitted = {"format": format, "collection": collection, "model": model, "grounder": _pointing(recipe.grounder)}
        return (
            _served(recipe.model_copy(update=fitted), settings) if recipe.served else recipe.model_copy(update=fitted)
        )

    def habits(self, model: str) -> Habits | None:
        if model not in self._known:
            file = _recipe_of(model)
            self._known[model] = self._trained(file) if file else recognise(model)
        return self._known[model]

    def _in_four_bits(self, model: str) -> bool:
        """Whether it is an adapter that was trained on such weights."""
        try:
            return self._load(file).model.four_bit if (file := _recipe_of(model)) else find_source(model).four_bit
        except (InputError, OSError, ValueError):  # the trainer reports it
            return False

    def _habits_in(self, settings: Settings) -> Habits | None:
        name = settings[MODEL].value if MODEL in settings else None
        return self.habits(name) if isinstance(name, str) else None

    def _trained(self, file: Path) -> Habits | None:
        try:
            earlier = self._load(file)
        except InputError:  # the trainer reports it
            return None
        args = earlier.format.args | (kept_prompts(file.parent) if file.name == "recipe.yaml" else {})
        return Habits(earlier.format.name, args, earlier.model.max_pixels, earlier.collection.max_tokens)


def _assuming(section: S, **values: Any) -> S:
    return section.model_construct(set(section.model_fields_set), **(dict(section) | values))


def _served(recipe: Recipe, settings: Settings) -> Recipe:
    """Each reply is paid for, and may follow any amount of thinking. In `async`, an episode is stored as it ends."""
    collection, algorithm = _assuming(recipe.collection, mode="async", staleness=0), recipe.algorithm
    if LENGTH not in settings:
        collection = _assuming(collection, max_tokens=SERVED_TOKENS)
    if algorithm.name == "collect" and "candidates" not in algorithm.model_fields_set:
        algorithm = _assuming(algorithm, candidates=1)
    return recipe.model_copy(update={"collection": collection, "algorithm": algorithm})


def refuse_unknown_model(recipe: Recipe, training: bool) -> None:
    """Only demonstrations can teach `compact`. Without them, no reply of a pretrained model would be valid."""
    name, needs = recipe.model.name, recipe.needs
    imitates = recipe.on_steps and not needs.sglang  # since it samples nothing
    taught = training and (imitates or needs.teacher == "demonstrations")
    if taught or is_ours(name) or recipe.format.name != "compact" or "name" in recipe.format.model_fields_set:
        return
    is_broken = os.path.isabs(name) and not any(Path(name).glob("*config.json"))  # loading says so
    if not (_recipe_of(name) or is_broken or recognise(name)):
        if not recipe.served:
            find_source(name)  # if its files cannot be read, that is the cause
        raise SettingError(
            "format.name",
            f"nothing tells which format {name} was trained on. Set it to one of {', '.join(AGENTS)}, or to a "
            "plug-in. If the model reads only text, set format.name=elements. Or teach it one with algorithm.name=sft.",
        )


@cache
def _announce(model: str, format: str) -> None:
    log.info("By its architecture, %s gets the format %s. If it was tuned for another, set format.name.", model, format)


def _length_for(format: str, args: Mapping[str, Any]) -> int | None:
    if format == "qwen3.5" and args.get("thinking", True):
        return THINKING_TOKENS
    return REPLY_TOKENS if format in (*AGENTS, "planner") else None


def _recipe_of(model: str) -> Path | None:
    """The recipe that made this model, if it is a recipe, a run or one of its checkpoints."""
    if model.endswith(SUFFIXES):
        return Path(model)
    if not os.path.isdir(model):
        return None
    path = Path(model)
    runs = [path.parent.parent, path.resolve().parent.parent] if (path / "state.json").is_file() else [path]
    is_model = any(path.glob("*config.json"))
    return next((run / "recipe.yaml" for run in runs if not is_model and (run / "recipe.yaml").is_file()), None)


def _pointing(section: GrounderConfig) -> GrounderConfig:
    """A grounder's model gets its own format too."""

    def fitted(grounder: Any) -> Any:
        model = grounder.args.get("model")
        if grounder.name not in _GROUNDERS or "format" in grounder.args or not isinstance(model, str):
            return grounder
        if not (habits := recognise(model)) or habits.format == _GROUNDING or habits.format not in _TIED:
            return grounder
        return _assuming(grounder, args=grounder.args | {"format": habits.format})

    return _assuming(fitted(section), routes={verb: fitted(route) for verb, route in section.routes.items()})
