"""Reads a recipe of an earlier version as today's."""

from collections.abc import Mapping
from typing import Any

from coach.config.fields import dotted
from coach.config.schema import Recipe
from rollout.formats.uitars import PROMPT

ADAPTIVE_N = "algorithm.settled"
REMOVED_KEYS = ("collection.sampler_processes", ADAPTIVE_N)
NETWORK_KEYS = ("algorithm.residual", "algorithm.trace", "algorithm.neighbours")  # SSMA's, up to version 4
EARLIER_VERSIONS = ("1", "2")
BLOCKED_REWARD = "judge.args.rewards.blocked_complete"
POINT_PROMPT = PROMPT.replace(  # what ui-tars-1.5 said up to version 3
    "{calls}",
    """click(point='<point>x1 y1</point>')
long_press(point='<point>x1 y1</point>')
scroll(point='<point>x1 y1</point>', direction='down or up or right or left') # The side to reveal.
drag(start_point='<point>x1 y1</point>', end_point='<point>x2 y2</point>')
open_app(app_name='')""",
)


def upgrade(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Takes and gives dotted keys. A recipe that names no version is today's."""
    version, upgraded = str(settings.get("version")), dict(settings)
    if version == "1" and settings.get("algorithm.name") == "ssma":
        upgraded.setdefault("algorithm.mirror_step", 0)
    if version in EARLIER_VERSIONS and settings.get("judge.name") == "llm" and BLOCKED_REWARD not in dotted(settings):
        upgraded[BLOCKED_REWARD] = 1.0  # the default that it trained with
    if version in (*EARLIER_VERSIONS, "3"):  # one key served every role, and adapters read the prompt unless it was set
        shared = upgraded.pop("model.reply_only", False)
        upgraded = {"actor.reply_only": shared, "critic.reply_only": shared} | upgraded
    if version in EARLIER_VERSIONS:
        upgraded = {key: value for key, value in upgraded.items() if not key.endswith(REMOVED_KEYS)}
    if version in (*EARLIER_VERSIONS, "3", "4") and settings.get("algorithm.name", "ssma") == "ssma":
        upgraded = {key: value for key, value in upgraded.items() if not key.endswith(NETWORK_KEYS)}
    if version in (*EARLIER_VERSIONS, "3", "4") and any(key.startswith("stages.") for key in settings):
        upgraded.setdefault("continual.rehearse", False)
    return upgraded


def with_earlier_prompt(recipe: Recipe, stored: Recipe | None = None) -> Recipe:
    """Weights that were trained under the earlier prompt go on seeing it."""
    earlier = stored.format.args.get("prompt") == POINT_PROMPT if stored else recipe.version < 4
    if not earlier or recipe.format.name != "ui-tars-1.5" or "prompt" in recipe.format.args:
        return recipe
    format = recipe.format.model_copy(update={"args": recipe.format.args | {"prompt": POINT_PROMPT}})
    return recipe.model_copy(update={"format": format})


def keep_rewards(stored: Recipe, recipe: Recipe) -> Recipe | None:
    """The recipe with the judge's earlier default, if the stored run began with that and the recipe leaves it open."""
    before, now = (dotted(each.model_dump()) for each in (stored, recipe))
    rewards = recipe.judge.args.get("rewards", {})
    if str(stored.version) not in EARLIER_VERSIONS or before.get(BLOCKED_REWARD) != 1 or BLOCKED_REWARD in now:
        return None
    if recipe.judge.name != "llm" or not isinstance(rewards, dict):
        return None
    judge = recipe.judge.model_copy(
        update={"args": recipe.judge.args | {"rewards": rewards | {"blocked_complete": 1.0}}}
    )
    return recipe.model_copy(update={"version": stored.version, "judge": judge})
