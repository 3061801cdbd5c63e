"""What a command works on: a run, one of its checkpoints, or a recipe's starting model. It needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from coach.recipe import SUFFIXES, Overrides, find_recipe, load_recipe
from coach.runs import Run, find_checkpoint, require_checkpoint
from coach.schema import Recipe
from coach.settings import Setting, dotted
from rollout.errors import InputError

ELSEWHERE = ("device", "tasks", "judge", "grader", "user")  # the sections that describe a device


@dataclass(frozen=True)
class Origin:
    recipe: Recipe
    run: Run | None = None
    checkpoint: Path | None = None


def find_origin(name: str | Path, overrides: Overrides = ()) -> Origin:
    if find_checkpoint(Path(name)):
        return trained_origin(Path(name), overrides)
    if Path(name).is_dir():
        raise InputError(f"{name}: is not a run. To use a model folder, give a recipe and model.name={name}")
    recipe = load_recipe(find_recipe(str(name), Path(), f"{name}: there is no run of that name, and "), overrides)
    if recipe.model.name.endswith(SUFFIXES):
        raise InputError(f"model.name: {recipe.model.name} has to be trained first. Name its run's folder instead.")
    return Origin(recipe)


def trained_origin(path: Path, overrides: Overrides = ()) -> Origin:
    run, checkpoint = require_checkpoint(path)
    recipe = load_recipe(run.recipe_file, overrides)
    if recipe.model.name != load_recipe(run.recipe_file).model.name:
        raise InputError("model.name: a run's weights fit only its own model. To try another, name a recipe.")
    return Origin(recipe, run, checkpoint)


def device_of(recipe: str) -> Sequence[list[Setting]]:
    """Layers that put this recipe's device, with its tasks and judges, in the place of another's."""
    taken = dotted(load_recipe(recipe).model_dump(include=set(ELSEWHERE)))
    return (
        [Setting((section,), None, recipe, Path()) for section in (*ELSEWHERE, "split")],
        [Setting(tuple(key.split(".")), value, recipe, Path()) for key, value in taken.items()],
    )
