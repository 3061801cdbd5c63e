"""Checks all that a run needs before anything is written, and reports every problem at once."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import TypeVar, cast

from coach.agent.building import missing_prm
from coach.agent.rewards import load_plugins, try_plugins
from coach.agent.serving import try_served
from coach.algorithms.base import algorithm_class
from coach.collection.devices import (
    TRY_THE_PHONE,
    format_needs_elements,
    open_pool,
    report_failures,
    training_needs_elements,
)
from coach.collection.judging import try_judge, try_user
from coach.config.needs import LabelledEpisodes
from coach.config.schema import Recipe
from coach.config.tasks import DataConfig
from coach.datasets.demonstrations import Files, open_demonstrator, to_imitate
from coach.datasets.labels import open_first_labels, open_training_labels
from coach.datasets.runs import has_successes
from coach.distributed.joining import check_cluster
from coach.distributed.ranks import ALONE, Ranks
from coach.grounding.routing import try_grounders
from coach.recipe.loading import load_recipe, start_chain
from coach.recipe.models import refuse_training_served
from coach.recipe.normalising import SUFFIXES
from coach.recipe.stages import stage_order, stage_recipe
from coach.sglang.checking import check_sglang
from coach.sizing.refusal import check_fit
from coach.sizing.report import describe_needs
from coach.storage.resuming import check_run
from coach.storage.runs import Run, find_checkpoint
from coach.storage.tracking import check_wandb
from coach.tasks.curriculum import levels
from coach.tasks.holding import hold_out
from coach.tasks.taskset import TaskSet, describe_overlap
from prm.plugins import trial_state
from prm.scoring import PRMPart
from rollout.devices import ANDROID
from rollout.devices.base import Device, Labeller, Teacher, check_device
from rollout.errors import DeviceFault, InputError, Problems, ScoreFault
from rollout.formats import load_format
from rollout.io.paths import nearest_existing
from rollout.model.loading import check_complete, check_sight, choose_device
from rollout.model.quantising import check_bitsandbytes
from rollout.model.source import UNTRAINED
from rollout.pool import Pool
from rollout.pool.handle import DeviceHandle
from rollout.types import Screen, State, Task, Template

T = TypeVar("T")

MIN_FREE_BYTES = 200_000_000
MAX_STAGES = 8

log = logging.getLogger(__name__)


def preflight(recipe: Recipe, run: Run, stage: int = 1, strict: bool = False, ranks: Ranks = ALONE) -> list[PRMPart]:
    """Returns the plug-in PRMs, since they may be slow to build.

    If `strict`, all devices must work, and the run must fit at its worst.
    """
    launched = _as_launched(recipe, ranks)
    problems, plugins, state, model, step_limit = Problems(), [], None, None, None
    with problems.noted():
        check_run(run, recipe)
        _check_disk(run.folder)
    of_prms, elements = Problems(), False
    if recipe.needs.online_rl or not recipe.needs.trains:  # episodes may be collected for the PRM to label
        plugins = load_plugins(recipe, of_prms)
    with problems.noted():
        elements = training_needs_elements(recipe, plugins)  # which loads the format
    if recipe.prm.labels and not run.latest():
        with problems.noted():
            open_first_labels(recipe)
    with problems.noted():
        choose_device(recipe.model.device)
    with problems.noted():
        refuse_training_served(recipe)
        model = None if recipe.served else _check_model(recipe, run, stage, strict, ranks)
    with problems.noted():
        check_cluster(recipe)
    with problems.noted():
        check_wandb(recipe)
    if recipe.model.four_bit:
        with problems.noted():
            check_bitsandbytes()
    if recipe.sglang.used:
        with problems.noted():
            check_sglang(recipe, model)
    with problems.noted():
        if isinstance(recipe.needs.offline, LabelledEpisodes):
            open_training_labels(recipe.needs.offline)
        elif recipe.on_steps:
            _in_each_stage(recipe, _check_kept)
            state, *_ = _in_each_stage(recipe, _check_steps)
        else:
            with problems.noted():
                _in_each_stage(recipe, _check_imitation)
            state, step_limit = _check_play(recipe, elements, strict, problems, ranks)
    if recipe.served and not problems:
        with problems.noted():
            try_served(recipe, state or trial_state())
    if base := model or (not problems and not recipe.served and _base_of_start(recipe)):
        with problems.noted():
            check_sight(base, load_format(recipe.format.name, recipe.format.args).messages(state or trial_state()))
    with problems.noted():
        try_grounders(recipe.grounder, state or trial_state())
    with problems.noted():
        algorithm_class(recipe.algorithm).check(recipe.algorithm)
    problems += of_prms
    if recipe.needs.online_rl:
        try_plugins(plugins, state, problems)
    if strict and not (model or problems or recipe.served):
        log.warning("There is no estimate of memory and disk, since %s", _origin_of_start(recipe.model.name))
    screen = state.screen.size if state else None
    with problems.noted():
        if strict and model:
            table, misfits = describe_needs(recipe, model, run.folder, screen, step_limit)
            log.info(table)
            problems += misfits
        elif base and not problems and not ranks.local_rank:
            problems += check_fit(launched, base, run.folder, screen)
    ranks.together(partial(problems.report, *_hints(recipe)))
    return plugins


def _as_launched(recipe: Recipe, ranks: Ranks) -> Recipe:
    """torchrun and deepspeed choose the ranks themselves."""
    if ranks.size == 1 or ranks.size == recipe.cluster.local_ranks * recipe.cluster.machines:
        return recipe
    machines = max(ranks.gather(ranks.machine)) + 1
    cluster = recipe.cluster.model_copy(update={"ranks": ranks.size // machines, "machines": machines})
    return recipe.model_copy(update={"cluster": cluster})


def _check_play(recipe: Recipe, elements: bool, strict: bool, problems: Problems, ranks: Ranks) -> tuple[State, int]:
    """Returns a first screen, and the mean of the training templates' step limits."""
    with open_pool(recipe.device, copies=1, strict=strict, ranks=ranks, elements=elements) as pool:
        tasks = TaskSet(recipe.tasks, pool.templates)
        checked = _in_each_stage(recipe, partial(_check_tasks, templates=pool.templates))
        trained, tested = map(list, zip(*checked, strict=True))
        first = replace(tasks.for_training(recipe.seed, 1, 1)[0], template=trained[0][0].name)
        state = try_devices(recipe, pool, first, strict, teaches=True, ranks=ranks)
    with problems.noted():
        try_judge(recipe.judge, "judge", list(chain(*trained)))
        for each, own in zip(_stages(recipe), trained, strict=True):
            for warning in each.algorithm.warnings(each, max(each.tasks.max_steps or t.max_steps for t in own)):
                log.warning("Warning: %s", warning)
    with problems.noted():
        try_user(recipe.user)
    if recipe.eval.episodes:
        with problems.noted():
            try_judge(*recipe.grading, list(chain(*tested)))
        if tasks.overlap()["tasks"] and not recipe.split.used and not recipe.stages:
            log.warning(describe_overlap(tasks.overlap(), len(tasks.eval)))
    return state, round(fmean(template.max_steps for template in chain(*trained)))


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
    """Checks every row of the files, and says what is tested on."""
    if not recipe.data.train:
        with open_demonstrator(recipe) as device:
            _check_tasks(recipe, device.templates())
        return None
    if shared := set(recipe.data.train) & set(recipe.data.test):
        raise InputError(f"data.test: {min(shared)} is in data.train too. Remove data.test, to hold out a share.")
    source = Files(recipe.data, 1, recipe.version)
    tested = source.describe()
    _check_elements(recipe, source)
    if recipe.eval.episodes and recipe.data.has_test:
        next(source.test())
    first = next(source.train()).steps[0]
    log.info(tested)
    return State(first.instruction, first.screen)


def _check_kept(recipe: Recipe) -> None:
    for name in recipe.data.keep:
        if not has_successes(Path(name)):
            raise InputError(f"data.keep: {name} is no run with a success to rehearse. Put it back, or remove it.")
    if recipe.data.keep:
        _check_elements(recipe, Files(DataConfig.model_validate({"train": recipe.data.keep}), 0))


def _check_imitation(recipe: Recipe) -> None:
    _check_kept(recipe)
    if recipe.data.train:
        next((source := to_imitate(recipe)).train())
        _check_elements(recipe, source)


def _check_elements(recipe: Recipe, source: Files) -> None:
    if format_needs_elements(recipe) and (name := source.lacking_elements()):
        fix = "Use another, or record with this format"
        raise InputError(f"format.name: {recipe.format.name} reads elements, which the steps of {name} lack. {fix}.")


def check_evaluation(recipe: Recipe) -> None:
    """What evaluating a recipe's starting model needs."""
    problems, name = Problems(), recipe.model.name
    with problems.noted():
        choose_device(recipe.model.device)
    with problems.noted():
        if not (recipe.served or name in UNTRAINED or find_checkpoint(Path(name))):
            check_complete(name)
    if problems and not recipe.on_steps:  # otherwise the devices are about to be opened anyway
        with problems.noted(), open_pool(recipe.device, copies=1):
            pass
    problems.report(*_hints(recipe))


def try_devices(
    recipe: Recipe, pool: Pool, task: Task, strict: bool = False, teaches: bool = False, ranks: Ranks = ALONE
) -> State:
    """Plays one empty episode on each distinct device, and returns a first screen."""

    async def attempt(handle: DeviceHandle) -> State | Exception:
        try:
            return await handle.call("reset", partial(_trial, recipe, task, teaches, handle.elements))
        except (DeviceFault, InputError) as error:
            return error

    results = ranks.merge(pool.on_each(attempt, limit=None if recipe.device.addresses else 1))
    states = [result for result in results.values() if isinstance(result, State)]
    failed = {name: result for name, result in results.items() if isinstance(result, Exception)}
    misscored = any(isinstance(error, ScoreFault) for error in failed.values())
    report_failures(recipe.device, failed, fatal=strict or misscored or not states)
    return states[0]


def _hints(recipe: Recipe) -> list[str]:
    return [TRY_THE_PHONE] if recipe.device.name in ANDROID and not recipe.needs.offline else []


def _check_disk(folder: Path) -> None:
    free = shutil.disk_usage(nearest_existing(folder)).free
    if free < MIN_FREE_BYTES:
        raise InputError(f"--out {folder}: its disk has {free // 10**6} MB free. Free some, or choose another.")


def _check_model(recipe: Recipe, run: Run, stage: int, strict: bool, ranks: Ranks) -> str | None:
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
        if Path(model).is_dir():
            check_complete(model, thorough=strict)
    elif name in UNTRAINED:
        has_prm = False
    else:
        has_prm, model = "prm" in check_complete(name, _saved_roles_read(recipe), thorough=strict).saved, name
    if recipe.uses_learned_prm and not has_prm:
        raise InputError(missing_prm(recipe.model.name))
    return model


def _saved_roles_read(recipe: Recipe) -> list[str]:
    kept = [] if recipe.needs.fresh_scorers else recipe.needs.trains
    roles = [role for role in kept if role != "critic" or not recipe.model.fresh_critic]
    return ["actor", *roles, *["prm"] * recipe.uses_learned_prm]


def _base_of_start(recipe: Recipe) -> str | None:
    """The existing model that a chain of recipes begins with."""
    name = start_chain(recipe)[-1].model.name
    return None if name in UNTRAINED or find_checkpoint(Path(name)) else name


def _origin_of_start(name: str) -> str:
    if not name.endswith(SUFFIXES):
        return f"the run would build {name} itself."
    base = load_recipe(name).model.name
    return f"the run first trains its start from {base}, in its folder start/. For that part, dry-run {name}"


def _leaves_prm(recipe: Recipe) -> bool:
    return "prm" in recipe.needs.trains or recipe.uses_learned_prm


def _trial(recipe: Recipe, task: Task, teaches: bool, elements: bool, device: Device) -> State:
    wanted = recipe.needs.teacher if teaches else None
    if wanted and not isinstance(device, Teacher if wanted == "demonstrations" else Labeller):
        raise InputError(
            f"algorithm.name: {recipe.algorithm.name} needs {wanted}, which the device {recipe.device.name} "
            "does not give. Use another device or algorithm."
        )
    first = check_device(device, task, elements)
    if wanted == "demonstrations":
        cast(Teacher, device).lesson(recipe.needs.guesses)
    return State(first.instruction, Screen.of(first.screenshot), elements=tuple(first.elements or ()))
