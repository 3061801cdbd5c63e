"""Checks all that a run needs before anything is written, and reports every problem at once."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

from coach.agent import missing_prm
from coach.recipe import SUFFIXES, load_recipe
from coach.runs import Run, find_checkpoint
from coach.schema import SFT, Recipe
from coach.tasks import TaskSet
from prm.protocol import ProcessRewardModel, check_prm, load_prm
from rollout.devices import load_device
from rollout.devices.base import Labeller, Teacher, check_device
from rollout.errors import InputError
from rollout.formats import load_format
from rollout.model.loading import check_model, choose_device
from rollout.model.source import UNTRAINED
from rollout.types import Screen, State

MIN_FREE_BYTES = 200_000_000
MAX_STAGES = 8


def preflight(recipe: Recipe, run: Run, stage: int = 1) -> ProcessRewardModel | None:
    """Returns the plug-in PRM, if there is one, since it may be slow to build."""
    problems: list[str] = []

    @contextmanager
    def noted() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            problems.append(str(error))

    prm, state = None, None
    with noted():
        run.check(recipe)
        _check_disk(run.folder)
    with noted():
        load_format(recipe.format.name, recipe.format.args)
    with noted():
        choose_device(recipe.model.device)
    with noted():
        _check_model(recipe, run, stage)
    with noted():
        state = _check_device(recipe)
    if recipe.prm.name not in ("none", "learned"):
        with noted():
            prm = load_prm(recipe.prm.name, recipe.prm.args)
            check_prm(prm, state)
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return prm


def _check_disk(folder: Path) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.absolute().parents) if path.exists())).free
    if free < MIN_FREE_BYTES:
        raise InputError(f"--out {folder}: its disk has {free // 10**6} MB free. Free some, or choose another.")


def _check_model(recipe: Recipe, run: Run, stage: int) -> None:
    name = run.model(recipe)
    if name.endswith(SUFFIXES):
        if stage >= MAX_STAGES:
            raise InputError(f"model.name: recipes name each other in a circle, or past {MAX_STAGES}. Name a model.")
        earlier = load_recipe(name)
        preflight(earlier, Run(run.start), stage + 1)
        has_prm = _leaves_prm(earlier)
    elif found := find_checkpoint(Path(name)):
        has_prm = _leaves_prm(load_recipe(found[0].recipe_file))
    else:
        has_prm = name not in UNTRAINED and "prm" in check_model(name).saved
    if recipe.uses_learned_prm and not has_prm:
        raise InputError(missing_prm(recipe.model.name))


def _leaves_prm(recipe: Recipe) -> bool:
    return recipe.algorithm.name == "prm" or recipe.uses_learned_prm


def _check_device(recipe: Recipe) -> State:
    with closing(load_device(recipe.device.name, recipe.device.args)) as device:
        needs = {"sft": (Teacher, "demonstrations"), "prm": (Labeller, "step labels")}.get(recipe.algorithm.name)
        if needs and not isinstance(device, needs[0]):
            raise InputError(
                f"algorithm.name: {recipe.algorithm.name} needs {needs[1]}, which the device {recipe.device.name} "
                "does not give. Use another device or algorithm."
            )
        first = check_device(device, TaskSet(recipe.tasks, device.templates()).for_training(recipe.seed, 1, 1)[0])
        if isinstance(recipe.algorithm, SFT):
            cast(Teacher, device).lesson(recipe.algorithm.guess)
    return State(first.instruction, Screen.of(first.screenshot))
