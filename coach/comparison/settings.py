"""Recipes as flat settings: which make an arm, which make an evaluation set, and how they are shown."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coach.algorithms.registry import ALGORITHMS, DEFAULT, RecipeSchema, algorithm_kind
from coach.config.fields import dotted, under
from coach.config.rewards import grader_settings
from coach.config.schema import RESUMABLE, AlgorithmConfig
from coach.recipe.migrations import ADAPTIVE_N, upgrade

Settings = dict[str, Any]

_EVALUATION = (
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
_PRIVATE = re.compile(r"[._](key|token|secret|password|addresses|url)$", re.IGNORECASE)


def flatten_recipe(recipe: Any) -> Settings:
    """Dotted keys. One that the run predates takes its default, so that old and new seeds make one arm."""
    if not isinstance(recipe, dict) or not isinstance(recipe.get("algorithm"), dict):
        raise ValueError("it has no algorithm section")
    defaults = {name: field.default for name, field in RecipeSchema.model_fields.items()}
    defaults = {name: value.model_dump() if isinstance(value, BaseModel) else value for name, value in defaults.items()}
    name = str(recipe["algorithm"].get("name", DEFAULT))
    defaults["algorithm"] = algorithm_of({"algorithm.name": name}).model_dump()
    settings = dotted(defaults) | upgrade(stored := dotted(recipe))
    if stored.get(ADAPTIVE_N):  # such a run learnt by another method, so it stays an arm of its own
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
    return {key: value for key, value in settings.items() if value is not None and not under(key, ("seed", *RESUMABLE))}


def evaluation_set(settings: Settings) -> Settings:
    """What must be equal for two success rates to measure the same thing."""
    chosen = {"tasks.eval": settings["tasks.eval"] or settings["tasks.train"]}
    chosen |= {key: value for key, value in settings.items() if under(key, _EVALUATION)}
    chosen |= identity(grader_settings(settings))
    if settings["eval.decoding"] == "sampled":
        chosen["collection.temperature"] = settings["collection.temperature"]
    return chosen


def differing(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def show(key: str, settings: Sequence[Settings]) -> list[str]:
    """Each one's value as text that is fit to publish: no absolute paths, addresses or credentials."""
    values = [json.dumps(each.get(key), sort_keys=True) for each in settings]
    texts = [_text(key, each[key]) if key in each else "-" for each in settings]
    if len(set(texts)) < len(set(values)) and not _PRIVATE.search(key):  # two paths with one last part
        marks = [f" #{hashlib.sha256(value.encode()).hexdigest()[:4]}" for value in values]
        return [text + mark * ("…/" in text) for text, mark in zip(texts, marks, strict=True)]
    return texts


def _text(key: str, value: Any) -> str:
    if value and _PRIVATE.search(key):
        return "(hidden)"
    value = _portable(value)
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _portable(value: Any) -> Any:
    if isinstance(value, list):
        return [_portable(item) for item in value]
    if isinstance(value, dict):
        return {key: "(hidden)" if _PRIVATE.search(f".{key}") else _portable(item) for key, item in value.items()}
    if isinstance(value, str) and (path := Path(value)).is_absolute():
        return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else f"…/{path.name}"
    return value
