"""The recipe of each of a recipe's `stages`, and their order."""

import re
from collections.abc import Mapping
from random import Random
from typing import Any

from coach.algorithms.registry import RecipeSchema
from coach.config.fields import Conflicts, dotted, under
from coach.config.schema import Recipe
from rollout.errors import suggest
from rollout.io.documents import plain_key
from rollout.seeds import derive_seed

MAX_STAGES = 99
# What a stage may change. The model, its adapters, the devices and the judges go on from stage to stage.
CHANGEABLE = ("tasks", "data", "curriculum", "collection", "algorithm", "actor", "critic", "budget")
FIXED = (
    "algorithm.name",
    "actor.tuning",
    "actor.rank",
    "critic.tuning",
    "critic.rank",
    "algorithm.critic",
    "algorithm.returns",
)

_NAME = re.compile(r"\w{1,64}", re.ASCII)


def stage_order(recipe: Recipe) -> list[str]:
    names = list(map(plain_key, recipe.continual.order or recipe.stages))
    return Random(derive_seed(recipe.seed, "order")).sample(names, len(names)) if recipe.continual.shuffle else names


def stage_tree(recipe: Recipe, name: str) -> dict[str, Any]:
    """The stage's settings. It has no stages itself, so nothing in it leads to another's data."""
    tree, own = recipe.model_dump(exclude={"stages", "continual"}), recipe.stages[name]
    return tree | {key: tree[key] | value if isinstance(value, Mapping) else value for key, value in own.items()}


def stage_conflicts(recipe: Recipe) -> Conflicts:
    order = list(map(plain_key, recipe.continual.order))
    for name in dict.fromkeys(order):
        if name not in recipe.stages:
            fix = suggest(name, recipe.stages) if recipe.stages else 'List it under "stages".'
            yield ("continual", "order"), f'there is no stage "{name}". {fix}'
        elif order.count(name) > 1:
            yield ("continual", "order"), f'"{name}" is listed twice. To learn it again, add a stage of another name.'
    if len(recipe.stages) > MAX_STAGES:
        yield ("stages",), f"has {len(recipe.stages)} stages, past the limit of {MAX_STAGES}. Join some."
    for name, changes in recipe.stages.items():
        if not _NAME.fullmatch(name):
            yield ("stages", name), f'{name!r:.70} cannot name a folder. Use up to 64 ASCII letters, digits and "_".'
        for key in dotted(changes):
            if not under(key, CHANGEABLE) or under(key, FIXED):
                fix = f"Set it for the whole recipe. A stage changes {', '.join(CHANGEABLE)}"
                yield ("stages", name, *key.split(".")), f"{key} cannot change from stage to stage. {fix}."
    if recipe.stages and recipe.split.used:
        yield ("split",), "each stage is tested on new instances of its own tasks. Remove the split, or the stages."
    if recipe.stages and not recipe.eval.episodes:
        yield ("eval", "episodes"), "every stage is tested after each. Set eval.episodes above 0."
    if recipe.stages and "actor" not in recipe.needs.trains:
        yield (
            ("stages",),
            f"{recipe.algorithm.name} trains no policy, so nothing could be forgotten. Remove the stages.",
        )


def stage_recipe(recipe: Recipe, name: str, model: str) -> Recipe:
    """It has no tests of its own, since all stages are tested after it."""
    tree = stage_tree(recipe, name)
    fresh = recipe.model.fresh_critic and name == stage_order(recipe)[0]  # later stages go on with its critic
    start = tree["model"] | {"name": model, "fresh_critic": fresh}
    return RecipeSchema.model_validate(tree | {"model": start, "eval": tree["eval"] | {"tests": "none"}})
