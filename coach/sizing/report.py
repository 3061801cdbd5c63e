"""What `--dry-run` says about memory, disk and time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from coach.config.schema import Recipe
from coach.recipe.stages import stage_order, stage_recipe
from coach.sizing import levers
from coach.sizing.advice import as_arguments, find_fixes, overridden
from coach.sizing.duration import estimate_duration
from coach.sizing.footprint import Footprint, estimate_footprint
from coach.sizing.levers import Lever
from coach.sizing.machine import Machine, find_machine
from coach.sizing.shape import Shape, read_shape
from coach.sizing.table import amount, write_table, write_times
from rollout.formats.frames import Size

USUAL_SCREEN = (1080, 2400)

_MEMORY = {
    "gpu": "each training GPU needs about {} and has {}",
    "server": "SGLang needs a GPU of {} at this sglang.memory_share, and has {}",
    "main": "each machine needs about {} of main memory and has {}",
}

Estimate = Callable[[Recipe], Footprint]


def describe_needs(
    recipe: Recipe, model: str, folder: Path, screen: Size | None, step_limit: int | None = None
) -> tuple[str, list[str]]:
    """Tables of what the run needs and takes, and what will not fit, each with overrides under which it would."""
    shape, machine = read_shape(model), find_machine(recipe, folder)
    table, problems = describe(recipe, shape, machine, folder, screen)
    rehearses = recipe.continual.rehearse
    stages = [stage_recipe(recipe, name, recipe.model.name) for name in stage_order(recipe)] or [recipe]
    durations = [
        estimate_duration(stage, shape, screen or USUAL_SCREEN, machine, step_limit, rehearses and n > 0)
        for n, stage in enumerate(stages)
    ]
    return f"{table}\n{write_times(durations)}", problems


def describe(
    recipe: Recipe, shape: Shape, machine: Machine, folder: Path, screen: Size | None
) -> tuple[str, list[str]]:
    footprint = estimate_footprint(recipe, shape, screen or USUAL_SCREEN, machine)
    table = write_table(footprint, screen or USUAL_SCREEN, assumed=screen is None)
    return table, list(describe_misfits(recipe, shape, machine, folder, screen).values())


def describe_misfits(
    recipe: Recipe, shape: Shape, machine: Machine, folder: Path, screen: Size | None
) -> dict[tuple[str, ...], str]:
    """By the resources that each is about."""
    estimate = partial(estimate_footprint, shape=shape, screen=screen or USUAL_SCREEN, machine=machine)
    footprint, problems = estimate(recipe), dict[tuple[str, ...], str]()
    short = {name: demand for name, demand in footprint.demands.items() if demand.excess}
    causes = [
        text.format(amount(short[name].needed), amount(short[name].available or 0))
        for name, text in _MEMORY.items()
        if name in short
    ]
    if causes:
        fixes = _fixes(recipe, estimate, list(_MEMORY), _memory_plans(recipe, shape, footprint, machine.on_gpu))
        last_resort = f"Use a smaller model, or {'larger GPUs' if machine.on_gpu else 'a GPU'}."
        problems[tuple(_MEMORY)] = _problem("memory", "; ".join(causes), fixes, last_resort)
    if disk := short.get("disk"):
        cause = f"the run may write {amount(disk.needed)}, and its disk has room for {amount(machine.disk)}"
        fixes = _fixes(recipe, estimate, ["disk"], _disk_plans(recipe))
        problems[("disk",)] = _problem(f"--out {folder}", cause, fixes, "Free some space, or choose another disk.")
    return problems


def _memory_plans(recipe: Recipe, shape: Shape, footprint: Footprint, on_gpu: bool) -> list[list[Lever]]:
    """Each plan gives up one kind of thing beside time, and the last gives up all."""
    time, hardware = levers.memory_levers(recipe, footprint.work), levers.hardware_levers(recipe) if on_gpu else []
    tuning, inputs = levers.tuning_levers(recipe), levers.input_levers(recipe, shape, footprint.work)
    # With offloading out of reach, a plan shows what else would do.
    *plain, zero = time
    resident = [*plain, [position for position in zero if position["cluster.offload"] == "none"]]
    precision = levers.precision_levers(recipe)
    plans = [resident + others for others in (hardware, tuning, precision, inputs)]
    return [time, *plans, time + hardware + tuning + precision + inputs]


def _disk_plans(recipe: Recipe) -> list[list[Lever]]:
    storage, tuning, replay = levers.disk_levers(recipe), levers.tuning_levers(recipe), levers.replay_levers(recipe)
    return [storage, storage + replay, storage + tuning, storage + replay + tuning]


def _fixes(recipe: Recipe, estimate: Estimate, resources: Sequence[str], plans: Sequence[Sequence[Lever]]) -> list[str]:
    """Overrides as they are typed, each with what the first of the resources then needs."""

    def excess(changed: Recipe) -> float:
        return sum(demand.excess for name, demand in estimate(changed).demands.items() if name in resources)

    lines = []
    for fix in find_fixes(recipe, plans, excess):
        demands = estimate(overridden(recipe, fix)).demands
        needed = next(amount(demands[name].needed) for name in resources if name in demands)
        if "cluster.offload" in fix and "gpu" in demands:
            needed += f", and {amount(demands['main'].needed)} of main memory"
        lines.append(f"{as_arguments(fix)}  ({needed})")
    return lines


def _problem(place: str, cause: str, fixes: Sequence[str], last_resort: str) -> str:
    if not fixes:
        return f"{place}: {cause}. No setting makes it fit. {last_resort}"
    return "\n    ".join([f"{place}: {cause}. It fits with{' any one line of' * (len(fixes) > 1)}:", *fixes])
