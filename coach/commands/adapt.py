"""The recipe that adapts a run to a new app."""

from pathlib import Path
from typing import Any

from coach.config.schema import Recipe
from coach.recipe.loading import Overrides, load_recipe
from coach.recipe.settings import layer_of
from coach.storage.runs import Run, require_checkpoint
from coach.tasks.holding import OLD_APPS
from coach.tasks.split import read_split

ITERATIONS = 50  # AndroidWorld-Generalization's updates
ADAPTER_SPEED = 10  # an adapter needs about this many times the learning rate of a whole model
TEST_INSTANCES = 8  # of each template


def adapting_recipe(path: Path, app: str, shots: str, recipe: str | None, overrides: Overrides) -> Recipe:
    """The run's own recipe with an adapter, unless another is named."""
    run, checkpoint = require_checkpoint(path)
    base = load_recipe(recipe or run.recipe_file)

    # A new name would drop the pixel limit and the micro-batches.
    changes: dict[str, Any] = {f"model.{key}": value for key, value in base.model}
    changes |= {
        "model.name": str(checkpoint.resolve()),
        "model.fresh_critic": False,
        "actor.tuning": "lora",
        "tasks.train": _known(run),
    }
    changes |= {"tasks.eval": None, "stages": None, "continual": None, "split.regimes": None, "split.apps": None}
    changes |= {"split.templates": None, "eval.tests": "both", "eval.episodes": base.eval.episodes or 200}
    if not recipe:
        changes |= {"budget.iterations": ITERATIONS, "budget.device_steps": None, "budget.success": None}
        changes |= {
            "curriculum": None,
            "actor.lr": base.actor.lr * (ADAPTER_SPEED if base.actor.tuning == "full" else 1),
        }
    if not base.split.used:
        changes |= {"split.test": TEST_INSTANCES}
    layers = (
        layer_of(changes, str(path)),
        layer_of({"split.adapt": app}, "--app"),
        layer_of({"split.shots": shots}, "-k"),
    )
    return load_recipe(recipe or run.recipe_file, [*layers, *overrides])


def _known(run: Run) -> list[str]:
    """What the run has trained on. A stage has the earlier ones behind it."""
    if run.split_file.exists():
        split = read_split(run.split_file)
        return list(dict.fromkeys(each.template for each in (*split.train, *split.tests.get(OLD_APPS, ()))))
    runs = [*run.earlier_stages(), run]
    return list(dict.fromkeys(name for each in runs for name in load_recipe(each.recipe_file).tasks.train))
