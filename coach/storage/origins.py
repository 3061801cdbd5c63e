"""What a command works on: a run, one of its checkpoints, or a recipe's starting model. It needs no torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from coach.config.fields import dotted
from coach.config.schema import Recipe
from coach.recipe.loading import Overrides, find_recipe, load_recipe
from coach.recipe.normalising import SUFFIXES
from coach.recipe.settings import Setting, layer_of
from coach.storage.inputs import check_weights
from coach.storage.runs import RECIPE_FILE, Run, find_checkpoint, require_checkpoint
from coach.tasks.holding import OLD_APPS
from coach.tasks.split import read_split
from rollout.errors import InputError
from rollout.io.paths import typed_path

ELSEWHERE = ("device", "tasks", "judge", "grader", "user")  # the sections that describe a device


@dataclass(frozen=True)
class Origin:
    recipe: Recipe
    run: Run | None = None
    checkpoint: Path | None = None

    @property
    def trained_with(self) -> Recipe | None:
        return load_recipe(self.run.recipe_file) if self.run else None


def find_origin(name: str | Path, overrides: Overrides = ()) -> Origin:
    if find_checkpoint(path := typed_path(name)):
        return trained_origin(path, overrides)
    if path.is_dir():
        raise InputError(f"{name}: is not a run. To use a model folder, give a recipe and model.name={name}")
    is_recipe = any(map(os.path.isfile, (str(path), f"{path}.yaml")))
    if not is_recipe and (near := get_close_matches(str(path), _runs_beside(path), 1, cutoff=0.85)):
        raise InputError(f'{name}: there is no run of that name. Did you mean "{near[0]}"?')
    recipe = load_recipe(find_recipe(str(name), Path(), f"{name}: there is no run of that name, and "), overrides)
    if recipe.model.name.endswith(SUFFIXES):
        raise InputError(f"model.name: {recipe.model.name} has to be trained first. Name its run's folder instead.")
    return Origin(recipe)


def trained_origin(path: Path, overrides: Overrides = ()) -> Origin:
    run, checkpoint = require_checkpoint(path)
    recipe = load_recipe(run.recipe_file, overrides)
    if (stored := load_recipe(run.recipe_file)).served != recipe.served:
        raise InputError("model.base_url: a run plays with its own weights. To use a server, name a recipe.")
    if recipe.model.name != stored.model.name:
        raise InputError("model.name: a run's weights fit only its own model. To try another, name a recipe.")
    check_weights(run, recipe)
    return Origin(recipe, run, checkpoint)


def device_of(recipe: str) -> Sequence[list[Setting]]:
    """Layers that put this recipe's device, with its tasks and judges, in the place of another's."""
    taken = dotted(load_recipe(recipe).model_dump(include=set(ELSEWHERE)))
    return layer_of(dict.fromkeys((*ELSEWHERE, "split")), recipe), layer_of(taken, recipe)


def trained_templates(run: Run) -> list[str]:
    """What the run has trained on. A stage has the earlier ones behind it."""
    if run.split_file.exists():
        split = read_split(run.split_file)
        return list(dict.fromkeys(each.template for each in (*split.train, *split.tests.get(OLD_APPS, ()))))
    runs = [*run.earlier_stages(), run]
    return list(dict.fromkeys(name for each in runs for name in load_recipe(each.recipe_file).tasks.train))


def _runs_beside(path: Path) -> list[str]:
    """None for a bare name, which may be a shipped recipe's."""
    return [str(file.parent) for file in path.parent.glob(f"*/{RECIPE_FILE}")] if path.parent.name else []
