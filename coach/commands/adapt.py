"""The recipe that adapts a run to a new app."""

from pathlib import Path
from typing import Any

from coach.config.schema import Recipe
from coach.recipe.loading import Overrides, load_recipe
from coach.recipe.settings import layer_of
from coach.storage.origins import trained_templates
from coach.storage.runs import require_checkpoint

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
        "tasks.train": trained_templates(run),
    }
    changes |= {"tasks.eval": None, "stages": None, "continual": None, "split.regimes": None, "split.apps": None}
    changes |= {"split.templates": None, "eval.tests": "both", "eval.episodes": base.eval.episodes or 200}
    if not recipe:
        changes |= {"budget.iterations": ITERATIONS, "budget.device_steps": None, "budget.success": None}
        changes |= {"budget.hours": None} | ({} if base.on_steps else {"data": None})  # those are of the old apps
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
