"""Turns a recipe's `prm` section into rewards."""

from collections.abc import Sequence
from typing import Any

from coach.schema import Recipe
from prm.calling import Caller
from prm.plugins import load_prm, open_caller, try_prm
from prm.scoring import Part, Rewards
from rollout.errors import Problems
from rollout.types import State


def open_plugins(recipe: Recipe) -> list[Part]:
    """Every PRM but the learned one, each tried on a screen."""
    problems = Problems()
    try_plugins(parts := load_plugins(recipe, problems), None, problems)
    problems.report()
    return parts


def load_plugins(recipe: Recipe, problems: Problems) -> list[Part]:
    section, parts = recipe.prm, []
    for index, member in enumerate(section.members):
        if member.name != "learned":
            with problems.noted():
                prm = load_prm(member.name, member.args, f"prm.parts.{index}" if section.parts else "prm")
                caller = open_caller(prm, timeout=section.timeout, concurrency=section.concurrency, batch=section.batch)
                parts.append(Part(caller, member.weight, section.relative))
    return parts


def try_plugins(plugins: Sequence[Part], trial: State | None, problems: Problems) -> None:
    for part in plugins:
        with problems.noted():
            try_prm(part.caller, trial)


def build_rewards(recipe: Recipe, plugins: list[Part], learned: Any) -> Rewards | None:
    """`learned` is the PRM that came with the model, if the recipe uses it."""
    weights = [member.weight for member in recipe.prm.members if member.name == "learned"]
    parts = [*plugins, *(Part(Caller(learned), weight, on_backbone=True) for weight in weights)]
    return Rewards(parts, recipe.prm.flip, recipe.seed) if parts else None
