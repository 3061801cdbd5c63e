"""Checks all that a run needs before anything is written, and reports every problem at once."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar, cast

from coach.agent import missing_prm
from coach.algorithms.custom import load_algorithm
from coach.cluster.joining import check_cluster
from coach.continual.options import stage_order
from coach.curriculum import levels
from coach.devices import TRY_THE_PHONE, format_needs_elements, open_pool, report_failures, training_needs_elements
from coach.folders import nearest_existing
from coach.grounding.routing import try_grounders
from coach.judging import try_judge
from coach.offline import open_training_labels
from coach.padding import padding_warning
from coach.ranks import ALONE, Ranks
from coach.recipe import SUFFIXES, load_recipe, stage_recipe
from coach.rewards import load_plugins, try_plugins
from coach.runs import Run, find_checkpoint
from coach.schema import SFT, Collect, Custom, OfflinePRM, Recipe
from coach.sglang.checking import check_sglang
from coach.sizing.report import describe_needs
from coach.splits.holding import hold_out
from coach.steps.sources import Files, open_demonstrator
from coach.tasks import TaskSet, describe_overlap
from coach.users import try_user
from prm.llm.meter import METER
from prm.plugins import trial_state
from prm.scoring import Part
from rollout.data import read_demonstrations
from rollout.devices import ANDROID
from rollout.devices.base import Device, Labeller, Teacher, check_device
from rollout.errors import DeviceFault, InputError, Problems
from rollout.formats import load_format
from rollout.model.loading import check_model, check_sight, choose_device
from rollout.model.source import UNTRAINED
from rollout.pool import Pool
from rollout.pool.seat import Seat
from rollout.types import Screen, State, Task, Template

T = TypeVar("T")

MIN_FREE_BYTES = 200_000_000
MAX_STAGES = 8

log = logging.getLogger(__name__)


def preflight(recipe: Recipe, run: Run, stage: int = 1, strict: bool = False, ranks: Ranks = ALONE) -> list[Part]:
    """Returns the plug-in PRMs, since they may be slow to build. If `strict`, all devices must work, and all fit."""
    problems, plugins, state, model = Problems(), [], None, None
    METER.reset(recipe.budget.judge_tokens, recipe.budget.judge_cost)
    with problems.noted():
        run.check(recipe)
        _check_disk(run.folder)
    of_prms, elements = Problems(), False
    if recipe.is_rl or isinstance(recipe.algorithm, Collect):  # episodes may be collected for the PRM to label
        plugins = load_plugins(recipe, of_prms)
    with problems.noted():
        elements = training_needs_elements(recipe, plugins)  # which loads the format
    with problems.noted():
        choose_device(recipe.model.device)
    with problems.noted():
        model = _check_model(recipe, run, stage, ranks)
    if recipe.mirror_step and recipe.actor.model_dump(include={"clip", "dual_clip"}, exclude_defaults=True):
        log.warning("Warning: mirror descent ignores actor.clip and dual_clip. They need algorithm.mirror_step=0.")
    with problems.noted():
        check_cluster(recipe)
    if recipe.sglang.used:
        with problems.noted():
            check_sglang(recipe, model)
    with problems.noted():
        if isinstance(recipe.algorithm, OfflinePRM):
            open_training_labels(recipe.algorithm)
        elif recipe.on_steps:
            state, *_ = _in_each_stage(recipe, _check_steps)
        else:
            state = _check_play(recipe, elements, strict, problems, ranks)
    if base := model or (not problems and _base_of_start(run.model(recipe))):
        with problems.noted():
            check_sight(base, load_format(recipe.format.name, recipe.format.args).messages(state or trial_state()))
    with problems.noted():
        try_grounders(recipe.grounder, state or trial_state())
    if isinstance(recipe.algorithm, Custom):
        with problems.noted():
            load_algorithm(recipe.algorithm)
    problems += of_prms
    if recipe.is_rl:
        try_plugins(plugins, state, problems)
    if strict and not model and not problems:
        log.warning("There is no estimate of memory and disk, since %s", _origin_of_start(recipe.model.name))
    if strict and model:
        with problems.noted():
            table, misfits = describe_needs(recipe, model, run.folder, state.screen.size if state else None)
            log.info(table)
            problems += misfits
    ranks.together(partial(problems.report, *_hints(recipe)))
    return plugins


def _check_play(recipe: Recipe, elements: bool, strict: bool, problems: Problems, ranks: Ranks) -> State:
    with open_pool(recipe.device, copies=1, strict=strict, ranks=ranks, elements=elements) as pool:
        tasks = TaskSet(recipe.tasks, pool.templates)
        checked = _in_each_stage(recipe, partial(_check_tasks, templates=pool.templates))
        trained, tested = map(list, zip(*checked, strict=True))
        first = replace(tasks.for_training(recipe.seed, 1, 1)[0], template=trained[0][0].name)
        state = try_devices(recipe, pool, first, strict, teaches=True, ranks=ranks)
    with problems.noted():
        try_judge(recipe.judge, "judge", list(chain(*trained)))
        for each, own in zip(_stages(recipe), trained, strict=True):
            if warning := padding_warning(each, max(each.tasks.max_steps or t.max_steps for t in own)):
                log.warning("Warning: %s", warning)
    with problems.noted():
        try_user(recipe.user)
    if recipe.eval.episodes:
        with problems.noted():
            try_judge(*recipe.grading, list(chain(*tested)))
        if tasks.overlap()["tasks"] and not recipe.split.used and not recipe.stages:
            log.warning(describe_overlap(tasks.overlap(), len(tasks.eval)))
    return state


def _stages(recipe: Recipe) -> list[Recipe]:
    return [stage_recipe(recipe, name, recipe.model.name) for name in stage_order(recipe)] or [recipe]


def _in_each_stage(recipe: Recipe, check: Callable[[Recipe], T]) -> list[T]:
    results = []
    for name, stage in zip(stage_order(recipe) or [""], _stages(recipe), strict=True):
        try:
            results.append(check(stage))
        except InputError as error:
            raise InputError(f"Stage {name}: {error}" if name else str(error)) from error
    return results


def _check_tasks(recipe: Recipe, templates: Sequence[Template]) -> tuple[list[Template], list[Template]]:
    """Those that are trained on, and those that are tested on."""
    tasks = TaskSet(recipe.tasks, templates)
    trained, tested = tasks.templates(tasks.train), tasks.templates(tasks.eval)
    if recipe.split.used:
        holding = hold_out(recipe.split, recipe.tasks.train, templates)
        trained, tested = holding.train, holding.tested
    levels(recipe.curriculum, trained)
    return trained, tested


def _check_steps(recipe: Recipe) -> State | None:
    """Reads each file's first episode, and up to the first one to train on and to test on."""
    if not recipe.data.train:
        with open_demonstrator(recipe) as device:
            _check_tasks(recipe, device.templates())
        return None
    if format_needs_elements(recipe):
        raise InputError(
            f"format.name: {recipe.format.name} reads elements, which data.train's files lack. Use another."
        )
    if shared := set(recipe.data.train) & set(recipe.data.test):
        raise InputError(f"data.test: {min(shared)} is in data.train too. Remove data.test, to hold out a share.")
    files = [*recipe.data.train, *recipe.data.test]
    firsts = [each.steps[0] for file in files for each in islice(read_demonstrations(file, recipe.data.images), 1)]
    source = Files(recipe.data, 1)
    for part in (source.train(), source.test() if recipe.eval.episodes else iter(())):
        next(part, None)
    return State(firsts[0].instruction, firsts[0].screen) if firsts else None


def check_evaluation(recipe: Recipe) -> None:
    """What evaluating a recipe's starting model needs."""
    problems, name = Problems(), recipe.model.name
    with problems.noted():
        choose_device(recipe.model.device)
    with problems.noted():
        if name not in UNTRAINED and not find_checkpoint(Path(name)):
            check_model(name)
    if problems and not recipe.on_steps:  # otherwise the devices are about to be opened anyway
        with problems.noted(), open_pool(recipe.device, copies=1):
            pass
    problems.report(*_hints(recipe))


def try_devices(
    recipe: Recipe, pool: Pool, task: Task, strict: bool = False, teaches: bool = False, ranks: Ranks = ALONE
) -> State:
    """Plays one empty episode on each distinct device, and returns a first screen."""

    async def attempt(seat: Seat) -> State | str:
        try:
            return await seat.call("reset", partial(_trial, recipe, task, teaches, seat.elements))
        except (DeviceFault, InputError) as error:
            return str(error)

    results = ranks.merge(pool.on_each(attempt, limit=None if recipe.device.addresses else 1))
    states = [result for result in results.values() if isinstance(result, State)]
    failed = {name: result for name, result in results.items() if isinstance(result, str)}
    report_failures(recipe.device, failed, fatal=strict or not states)
    return states[0]


def _hints(recipe: Recipe) -> list[str]:
    return (
        [TRY_THE_PHONE]
        if recipe.device.name in ANDROID and not (isinstance(recipe.algorithm, OfflinePRM) or recipe.on_steps)
        else []
    )


def _check_disk(folder: Path) -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if free < MIN_FREE_BYTES:
        raise InputError(f"--out {folder}: its disk has {free // 10**6} MB free. Free some, or choose another.")


def _check_model(recipe: Recipe, run: Run, stage: int, ranks: Ranks) -> str | None:
    """Returns a name or folder with the model's config, if there is one yet."""
    name, model = run.model(recipe), None
    if name.endswith(SUFFIXES):
        if stage >= MAX_STAGES:
            raise InputError(f"model.name: recipes name each other in a circle, or past {MAX_STAGES}. Name a model.")
        earlier = load_recipe(name)
        preflight(earlier, Run(run.start), stage + 1, ranks=ranks)
        has_prm = _leaves_prm(earlier)
    elif found := find_checkpoint(Path(name)):
        earlier = load_recipe(found[0].recipe_file)
        has_prm, model = _leaves_prm(earlier), found[0].model(earlier)
    elif name in UNTRAINED:
        has_prm = False
    else:
        has_prm, model = "prm" in check_model(name).saved, name
    if recipe.uses_learned_prm and not has_prm:
        raise InputError(missing_prm(recipe.model.name))
    return model


def _base_of_start(name: str) -> str | None:
    """The existing model that a chain of recipes begins with."""
    while name.endswith(SUFFIXES):
        name = load_recipe(name).model.name
    return None if name in UNTRAINED or find_checkpoint(Path(name)) else name


def _origin_of_start(name: str) -> str:
    if not name.endswith(SUFFIXES):
        return f"the run would build {name} itself."
    base = load_recipe(name).model.name
    return f"the run first trains its start from {base}, in its folder start/. For that part, dry-run {name}"


def _leaves_prm(recipe: Recipe) -> bool:
    return "prm" in recipe.algorithm.trains or recipe.uses_learned_prm


def _trial(recipe: Recipe, task: Task, teaches: bool, elements: bool, device: Device) -> State:
    labels = (Labeller, "step labels")
    needs = {"sft": (Teacher, "demonstrations"), "prm": labels, "filtered": labels}.get(recipe.algorithm.name)
    if teaches and needs and not isinstance(device, needs[0]):
        raise InputError(
            f"algorithm.name: {recipe.algorithm.name} needs {needs[1]}, which the device {recipe.device.name} "
            "does not give. Use another device or algorithm."
        )
    first = check_device(device, task, elements)
    if teaches and isinstance(recipe.algorithm, SFT):
        cast(Teacher, device).lesson(recipe.algorithm.guess)
    return State(first.instruction, Screen.of(first.screenshot), elements=tuple(first.elements or ()))
