"""The recipe that adapts a run to a new app."""

import logging
from pathlib import Path
from typing import Any

from coach.comparison.settings import differing
from coach.config.schema import Recipe
from coach.datasets.runs import has_successes
from coach.recipe.loading import Overrides, load_recipe
from coach.recipe.settings import layer_of
from coach.storage.contents import leaves
from coach.storage.origins import trained_templates
from coach.storage.runs import Run, require_checkpoint

ITERATIONS = 50  # AndroidWorld-Generalization's updates
ADAPTER_SPEED = 10  # an adapter needs about this many times the learning rate of a whole model
TEST_INSTANCES = 8  # of each template

log = logging.getLogger(__name__)


def adapting_recipe(path: Path, app: str, shots: str, recipe: str | None, overrides: Overrides) -> Recipe:
    """The run's own recipe with an adapter, unless another is named."""
    run, checkpoint = require_checkpoint(path)
    own = load_recipe(run.recipe_file)
    base = load_recipe(recipe) if recipe else own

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
    elif own.format.name != base.format.name:  # the weights know only their own
        changes |= {f"format.{key}": value for key, value in own.format}
        changes |= {"collection.max_tokens": own.collection.max_tokens}
    if not base.split.used:
        changes |= {"split.test": TEST_INSTANCES}
    layers = (
        layer_of(changes, str(path)),
        layer_of({"data.keep": _teachers(run)}, str(path)),
        layer_of({"split.adapt": app}, "--app"),
        layer_of({"split.shots": shots}, "-k"),
    )
    adapting = load_recipe(recipe or run.recipe_file, [*layers, *overrides])
    if recipe and (keys := differing([_device(own), _device(adapting)])):
        log.warning("Warning: %s has another device than the run trained on. These differ: %s", recipe, ", ".join(keys))
    return adapting


def as_it_began(out: Run) -> Overrides:
    """A resumed adaptation rehearses what it began with."""
    return [layer_of({"data.keep": load_recipe(out.recipe_file).data.keep}, str(out.folder))] if out.exists() else []


def _device(recipe: Recipe) -> dict[str, Any]:
    return leaves(recipe.model_dump(include={"device": {"name", "args"}}))


def _teachers(run: Run) -> list[str]:
    """The runs whose successes show what this one has learnt: itself, its earlier stages, and those they imitated."""
    runs = [*run.earlier_stages(), run]
    read = [load_recipe(each.recipe_file).data for each in runs]
    named = [*(Path(name) for data in read for name in (*data.keep, *data.train)), *(each.folder for each in runs)]
    if not (found := [str(path) for path in dict.fromkeys(map(Path.resolve, named)) if has_successes(path)]):
        log.warning("%s has stored no success to rehearse, so it may forget. Name runs in data.keep.", run.folder)
    return found
