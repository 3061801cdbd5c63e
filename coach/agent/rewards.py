"""Turns a recipe's `prm` section into rewards."""

from collections.abc import Sequence
from typing import Any

from coach.config.schema import Recipe
from prm.calling import Caller
from prm.plugins import load_prm, open_caller, try_prm
from prm.scoring import PRMPart, Rewards
from rollout.errors import Problems
from rollout.types import State


def open_plugins(recipe: Recipe) -> list[PRMPart]:
    """Every PRM but the learned and the online one, each tried on a screen."""
    problems = Problems()
    try_plugins(parts := load_plugins(recipe, problems), None, problems)
    problems.report()
    return parts


def load_plugins(recipe: Recipe, problems: Problems) -> list[PRMPart]:
    section, parts = recipe.prm, []
    for index, member in enumerate(section.members):
        if member.name not in ("learned", "online"):
            with problems.noted():
                prm = load_prm(member.name, member.args, f"prm.parts.{index}" if section.parts else "prm")
                timeout = section.timeout_of(member)
                caller = open_caller(prm, timeout=timeout, concurrency=section.concurrency, batch=section.batch)
                parts.append(PRMPart(caller, member.weight, section.relative))
    return parts


def try_plugins(plugins: Sequence[PRMPart], trial: State | None, problems: Problems) -> None:
    for part in plugins:
        with problems.noted():
            try_prm(part.caller, trial)


def build_rewards(recipe: Recipe, plugins: list[PRMPart], learned: Any, online: Any = None) -> Rewards | None:
    """`learned` is the PRM that came with the model, and `online` the probes, if the recipe uses them."""
    ours = {"learned": learned, "online": online}
    parts = plugins + [
        PRMPart(Caller(ours[member.name]), member.weight, on_backbone=True, reads_ahead=member.name == "learned")
        for member in recipe.prm.members
        if member.name in ours
    ]
    return Rewards(parts, recipe.prm.flip, recipe.seed) if parts else None
