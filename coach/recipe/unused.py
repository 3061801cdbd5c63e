"""Refuses a setting that a command would pass over."""

from coach.algorithms.registry import RecipeSchema
from coach.config.fields import dotted, under
from coach.config.schema import Recipe
from coach.config.tasks import DataConfig
from rollout.errors import Problems

_LOCAL = "scores the weights in this process, and asks no server"
_ONCE = "eval.attempts: a demonstrated step is tested once. Remove it."
_TRAINING = (
    *("actor", "algorithm", "audit", "cluster", "continual", "critic", "curriculum", "prm", "sglang"),
    *("budget.iterations", "budget.device_steps", "budget.hours", "budget.success", "eval.every", "eval.tests"),
    *(
        "tasks.train_steps",
        "tasks.partial_credit",
        "budget.stalled",
        "storage.wandb",
        "storage.checkpoint_every",
        "storage.keep_checkpoints",
        "collection.episodes",
    ),
)
_ONE_EPISODE = (*_TRAINING, "eval.episodes", "eval.attempts")
_UNUSED = dict.fromkeys(("evaluate", "transfer"), _TRAINING) | dict.fromkeys(
    ("play", "record", "load_policy"), _ONE_EPISODE
)


def refuse_unused(trained_with: Recipe | None, recipe: Recipe, command: str, whole_split: bool = False) -> None:
    """For a command that does not train. A run's own settings, and any that are put back to a default, may stand."""
    problems = Problems()
    if recipe.sglang.addresses and (not trained_with or trained_with.sglang.addresses != recipe.sglang.addresses):
        problems.append(f"sglang.addresses: {command} {_LOCAL}. Remove it, or add sglang=null.")
    if trained_with and not problems:
        plain = RecipeSchema.model_validate({"algorithm": {"name": recipe.algorithm.name}})
        before, now, defaults = (dotted(each.model_dump()) for each in (trained_with, recipe, plain))
        problems += [
            f"{key}: only training reads it, so it changes nothing in {command}. Remove it."
            for key, value in now.items()
            if under(key, _UNUSED[command]) and value not in (before.get(key), defaults.get(key))
        ]
        if recipe.on_steps and recipe.eval.attempts > trained_with.eval.attempts:
            problems.append(_ONCE)
        if whole_split and recipe.split.used and trained_with.eval.episodes not in (0, recipe.eval.episodes):
            problems.append("eval.episodes: a split's test plays all of its instances. Narrow it with tasks.eval.")
    problems.report()


def refuse_unread_data(recipe: Recipe) -> None:
    """For a new run. A stored recipe that has such a setting must still open."""
    data, plain, problems = recipe.data, DataConfig.model_validate({}), Problems()
    if recipe.stages or not recipe.on_steps:  # a stage may read what another does not
        return
    if data.train and data.episodes != plain.episodes:
        problems.append("data.episodes: is how many the device demonstrates, not files. Add data.episodes=null.")
    if data.test_share not in (0, plain.test_share) and (data.test or not data.train):
        problems.append("data.test_share: is a share of data.train, where there is no data.test. Remove it.")
    if recipe.eval.attempts > 1:
        problems.append(_ONCE)
    problems.report()
