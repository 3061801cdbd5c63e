"""The mistakes that show without torch, a model or a real device, and so at once. `preflight` finds the rest."""

from coach.algorithms.registry import locate_algorithm
from coach.config.addresses import is_worker
from coach.config.schema import Recipe
from coach.recipe.fitting import refuse_unknown_model
from coach.recipe.models import refuse_training_served
from coach.recipe.normalising import SUFFIXES
from coach.recipe.unused import refuse_unread_data
from coach.storage.inputs import check_inputs
from coach.storage.resuming import check_run, check_unused
from coach.storage.runs import Run
from coach.tasks.taskset import TaskSet
from prm.plugins import known_prms
from rollout import devices, formats
from rollout.errors import Problems
from rollout.model.source import find_source
from rollout.plugins import resolve_plugin


def precheck(recipe: Recipe, training_in: Run | None = None, tasks: bool = True, accept: bool = False) -> None:
    problems = Problems()
    with problems.noted():
        if recipe.format.name in formats.BUILT_IN:
            formats.load_format(recipe.format.name, recipe.format.args)
        resolve_plugin("format.name", recipe.format.name, formats.BUILT_IN)
    if not recipe.needs.offline and not any(map(is_worker, recipe.device.addresses)):
        with problems.noted():
            _check_device(recipe, tasks)
    if training_in:
        _check_training(recipe, training_in, problems)
    else:
        with problems.noted():
            refuse_unknown_model(recipe, training=False)
    problems.report()
    if training_in and not accept:
        check_inputs(recipe, training_in)


def _check_device(recipe: Recipe, tasks: bool) -> None:
    name, args = recipe.device.name, recipe.device.args
    resolve_plugin("device.name", name, devices.BUILT_IN)
    if name == "phone":
        templates = devices.load_device(name, args).templates()
        if tasks:
            TaskSet(recipe.tasks, templates)
    devices.task_revisions(name, args)


def _check_training(recipe: Recipe, run: Run, problems: Problems) -> None:
    with problems.noted():
        check_run(run, recipe)
        check_unused(run)
    if not run.exists():
        with problems.noted():
            refuse_unread_data(recipe)
    with problems.noted():
        refuse_training_served(recipe)
    if not (recipe.served or (model := run.model(recipe)).endswith(SUFFIXES)):
        with problems.noted():
            find_source(model)
    with problems.noted():
        resolve_plugin("algorithm.name", locate_algorithm(recipe.algorithm.name), {})
    for index, member in enumerate(recipe.prm.members if recipe.needs.online_rl else ()):
        with problems.noted():
            resolve_plugin(f"prm.parts.{index}.name" if recipe.prm.parts else "prm.name", member.name, known_prms())
