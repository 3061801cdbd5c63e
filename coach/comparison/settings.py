"""Recipes as flat settings: which make an arm, and which make an evaluation set."""

from collections.abc import Collection, Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coach.algorithms.registry import ALGORITHMS, DEFAULT, RecipeSchema, algorithm_kind
from coach.config.fields import dotted, under
from coach.config.rewards import grader_settings
from coach.config.schema import RESUMABLE, AlgorithmConfig
from coach.recipe.migrations import ADAPTIVE_N, NETWORK_KEYS, upgrade

Settings = dict[str, Any]

EVALUATION = (
    "tasks.max_steps",
    "eval.episodes",
    "eval.decoding",
    "eval.best_of",
    "split",
    "collection.max_tokens",
    "device.name",
    "device.args",
    "format",
    "model.max_pixels",
)
_NOT_IDENTITY = ("seed", *RESUMABLE)
_DEVICE_PATHS = ("device.args.tasks", "device.args.checkout", "device.args.traces")


def flatten_recipe(recipe: Any) -> Settings:
    """Dotted keys. One that the run predates takes its default, so that old and new seeds make one arm."""
    if not isinstance(recipe, dict) or not isinstance(recipe.get("algorithm"), dict):
        raise ValueError("it has no algorithm section")
    defaults = {name: field.default for name, field in RecipeSchema.model_fields.items()}
    defaults = {name: value.model_dump() if isinstance(value, BaseModel) else value for name, value in defaults.items()}
    name = str(recipe["algorithm"].get("name", DEFAULT))
    defaults["algorithm"] = algorithm_of({"algorithm.name": name}).model_dump()
    settings = dotted(defaults) | upgrade(stored := dotted(recipe))
    # A run with these keys learnt by another method, so it stays an arm of its own.
    settings |= {key: stored[key] for key in NETWORK_KEYS if key in stored}
    if stored.get(ADAPTIVE_N):
        settings[ADAPTIVE_N] = stored[ADAPTIVE_N]
    if not isinstance(settings["seed"], int):
        raise ValueError("seed is not a whole number")
    if not isinstance(settings.get("budget.success"), int | float | None):
        raise ValueError("budget.success is not a number")
    return settings


def algorithm_of(settings: Settings) -> AlgorithmConfig:
    own = {key.partition(".")[2]: value for key, value in settings.items() if key.startswith("algorithm.")}
    entry = ALGORITHMS.get(str(algorithm_kind(own)))
    return (entry.config if entry else AlgorithmConfig).model_construct(**own)


def identity(settings: Settings) -> Settings:
    """What the runs of one arm share."""
    return {key: value for key, value in settings.items() if value is not None and _identifies(key)}


def without_folders(settings: Settings, inputs: Collection[str]) -> Settings:
    """Where the run recorded its inputs' content, it does not matter where they lay."""

    def recorded(key: str) -> bool:
        return ".args." not in key or key.endswith(_DEVICE_PATHS) or key in inputs

    return {key: _file_names(value) if inputs and recorded(key) else value for key, value in settings.items()}


def frozen(value: Any) -> Hashable:
    """Equal where the values are."""
    if isinstance(value, dict):
        return frozenset((key, frozen(item)) for key, item in value.items())
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def evaluation_set(settings: Settings) -> Settings:
    """What must be equal for two success rates to measure the same thing."""
    chosen = {"tasks.eval": settings["tasks.eval"] or settings["tasks.train"]}
    chosen |= {key: value for key, value in settings.items() if under(key, EVALUATION)}
    chosen |= identity(grader_settings(settings))
    if settings["eval.decoding"] == "sampled":
        chosen["collection.temperature"] = settings["collection.temperature"]
    return chosen


def differing(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


@cache
def _identifies(key: str) -> bool:
    return not under(key, _NOT_IDENTITY)


def _file_names(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_file_names, value))
    if isinstance(value, dict):
        return {key: item if key == "args" else _file_names(item) for key, item in value.items()}
    return f"…/{Path(value).name}" if isinstance(value, str) and Path(value).is_absolute() else value
