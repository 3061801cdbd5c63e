"""Turns pydantic's errors into the place, the cause and the fix."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from coach.algorithms.registry import ALGORITHMS, CUSTOM, RecipeSchema, algorithm_kind
from coach.config.fields import KeyPath, Section
from coach.config.rewards import PRMPartConfig
from coach.recipe.migrations import NETWORK_KEYS, REMOVED_KEYS
from coach.recipe.settings import Setting
from rollout.errors import refusal, suggest


def known_keys() -> Iterator[tuple[KeyPath, type[Section]]]:
    for name, field in RecipeSchema.model_fields.items():
        sections = [entry.config for entry in ALGORITHMS.values()] if name == "algorithm" else [type(field.default)]
        for section in sections:
            if issubclass(section, Section):
                yield from (((name, key), section) for key in section.model_fields)


def place_of(key: KeyPath, settings: Mapping[KeyPath, Setting]) -> str:
    related = (s.place for k, s in settings.items() if k[: len(key)] == key or key[: len(k)] == k)
    return next(related, "recipe")


def explain(problem: Any, settings: Mapping[KeyPath, Setting], tree: dict[str, Any]) -> str:
    key = tuple(str(part) for part in problem["loc"])
    if key == ("algorithm",) and not isinstance(problem["input"], dict):
        problem = problem | {"type": "model_type"}
    elif key[0] == "algorithm":
        key = ("algorithm", "name") if problem["type"].startswith("union_tag") else (key[0], *key[2:])
    place, name, given = place_of(key, settings), ".".join(key), problem["input"]
    if problem["type"] == "missing":
        return f'{place_of(key[:-1], settings)}: "{name}" is missing. Give it a value.'
    if name in REMOVED_KEYS or (name in NETWORK_KEYS and problem["loc"][1] == "ssma"):
        return f'{place}: "{name}" has been removed, as the changelog explains. Delete it.'
    if problem["type"] == "extra_forbidden":
        return f'{place}: unknown key "{name}". {_likely_key(key, tree)}'
    if problem["type"].startswith("union_tag"):
        return f'{place}: there is no algorithm "{given.get("name")}". {suggest(str(given.get("name")), ALGORITHMS)}'
    if key[0] == "stages":
        return f'{place}: "{name}" takes settings. Write it like "stages: {{shop: {{tasks.train: shop.*}}}}".'
    if problem["type"] in ("model_type", "model_attributes_type"):
        example = next(".".join(known) for known, _ in known_keys() if known[0] == key[0])
        return f'{place}: "{name}" is a section, not a value. Set one of its keys, such as {example}.'
    return f"{place}: {refusal(key, problem)}"


def _likely_key(key: KeyPath, tree: dict[str, Any]) -> str:
    if key[:2] == ("prm", "parts"):
        return suggest(key[-1], PRMPartConfig.model_fields)
    algorithm = algorithm_kind(tree["algorithm"])
    chosen = ALGORITHMS.get(str(algorithm))
    active = [k for k, section in known_keys() if k[0] != "algorithm" or (chosen and section is chosen.config)]
    owners = [name for name, entry in ALGORITHMS.items() if key[-1] in entry.config.model_fields]
    if key[0] == "algorithm" and owners and algorithm != CUSTOM:
        return f"It is for algorithm.name {' or '.join(owners)}. Remove it, or change the algorithm."
    if key[0] in ("deepspeed", "zero", "distributed"):
        return "Ranks and DeepSpeed are set in the section cluster, as in cluster.zero=2."
    siblings = [k[1] for k in active if k[0] == key[0]] if len(key) > 1 else [*RecipeSchema.model_fields, "extends"]
    near = get_close_matches(key[-1], siblings, cutoff=0.8)
    if not near and (elsewhere := [".".join(k) for k in [*active, ("seed",)] if k[-1] == key[-1]]):
        return f"It belongs in another section: {' or '.join(elsewhere)}."
    hint = f" The plug-in's own options go under {key[0]}.args." if {"name", "args"} <= set(siblings) else ""
    return suggest(key[-1], siblings) + hint
