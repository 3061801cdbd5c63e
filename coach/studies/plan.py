"""Resolves a study into its runs, and finds what would go wrong before any of them starts."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coach.config.addresses import identity
from coach.config.comparison import ComparisonOptions
from coach.config.schema import Recipe
from coach.recipe.loading import find_recipe, load_recipe, start_chain
from coach.recipe.settings import layer_of
from coach.storage.comparisons import check_study_files
from coach.storage.inputs import check_inputs
from coach.storage.resuming import check_run, continuing
from coach.storage.runs import Run
from coach.studies.resources import DEFAULT_DEVICE, KINDS, Need, Resources
from coach.studies.studyfile import StudyFile, read_study
from coach.studies.trials import Trial
from coach.studies.values import PerRunConfig, SeedsConfig, read_resources, read_section
from rollout.devices import ANDROID
from rollout.errors import InputError, Problems, suggest

MAX_RUNS = 1000


@dataclass(frozen=True)
class Plan:
    trials: list[Trial]  # seed by seed, so that a partial study has every arm
    resources: Resources
    options: ComparisonOptions


def plan_study(path: Path, typed: Sequence[str], out: Path, only: str | None = None) -> Plan:
    """Writes nothing. `only` names some of the arms, with commas between them."""
    problems = Problems()
    study = read_study(path, typed, problems)
    resources, options, trials = None, None, []
    if Run(out).exists():
        problems.append(f"--out {out}: is a run, and a study needs a folder above its runs. Choose another.")
    else:
        with problems.noted():
            check_study_files(out)
    with problems.noted():
        resources = read_resources(study.settings())
    with problems.noted():
        options = read_section(ComparisonOptions, study.settings(), "compare")
        if options.subject and options.subject not in study.arms:
            place, fix = study.settings()["compare", "subject"].place, suggest(options.subject, study.arms)
            raise InputError(f'{place}: compare.subject: there is no arm "{options.subject}". {fix}')
    for arm in _choose(study, only, problems):
        trials += _plan_arm(study, arm, resources, out, problems)
        if len(trials) > MAX_RUNS:
            problems.append(
                f"{study.arms[arm].place}: goes past the limit of {MAX_RUNS} runs. Use fewer seeds or arms."
            )
            problems.report()
    for index, trial in enumerate(trials):
        try:
            trials[index] = replace(trial, recipe=continuing(trial.run, trial.recipe))
            check_run(trial.run, trial.recipe, new_rates=False)
            _check_start(trial)
            check_inputs(trial.recipe, trial.run)
            trial.check_files()
            trial.finished()
        except InputError as error:
            problems.append(f"{study.arms[trial.arm].place}: {str(error).removeprefix('--out ')}")
    problems += _unused(study, trials, resources)
    problems.report()
    assert resources and options is not None
    seeds = {seed: rank for rank, seed in enumerate(dict.fromkeys(trial.recipe.seed for trial in trials))}
    return Plan(sorted(trials, key=lambda trial: seeds[trial.recipe.seed]), resources, options)


def remarks(plan: Plan) -> Iterator[str]:
    """What is allowed, but may not be what was meant."""
    arms = {trial.arm: trial for trial in plan.trials}
    on_cpu = [arm for arm, trial in arms.items() if trial.recipe.model.device == "auto"]
    if on_cpu and not plan.resources.gpus and shutil.which("nvidia-smi"):
        yield f"{', '.join(on_cpu)}: will train on the CPU. To use GPUs, set resources.gpus."
    if named := [arm for arm, trial in arms.items() if trial.need.named]:
        yield (
            f"{', '.join(named)}: the recipe picks the devices, so runs that pick the same ones take turns. "
            "To share devices out, set resources.devices and per_run.devices."
        )
    if blind := [arm for arm, trial in arms.items() if not trial.recipe.eval.episodes]:
        yield f"{', '.join(blind)}: eval.episodes is 0, so there will be no validation to compare."


def _check_start(trial: Trial) -> None:
    """The arms often share a start that has to be trained first."""
    if (start := Path(trial.run.model(trial.recipe))).is_absolute() and not start.exists():
        raise InputError(f"model.name: there is no folder {start}. Train the start there first, or set model.name.")


def _unused(study: StudyFile, trials: Sequence[Trial], resources: Resources | None) -> Iterator[str]:
    """Keys that would change nothing."""
    settings = study.settings()
    if any(trial.recipe.stages for trial in trials):
        for key in (key for key in settings if key[0] == "compare"):
            yield f"{settings[key].place}: {'.'.join(key)}: runs with stages are not raced to a target. Remove it."
    wanted = _anyone_sets(study, "devices") or any(trial.need.named for trial in trials)
    if trials and resources and resources.devices and not wanted:
        place = settings["resources", "devices"].place
        yield f"{place}: no run would be handed any of resources.devices. Set per_run.devices to share them out."


def _anyone_sets(study: StudyFile, kind: str) -> bool:
    return any(("per_run", kind) in study.settings(arm) for arm in study.arms)


def _choose(study: StudyFile, only: str | None, problems: Problems) -> list[str]:
    if only is None or not study.arms:
        return list(study.arms)
    known, wanted = {arm.lower() for arm in study.arms}, only.lower().replace(",", " ").split() or [""]
    problems += [
        f'--arms: there is no arm "{name}". {suggest(name, study.arms)}' for name in wanted if name not in known
    ]
    return [arm for arm in study.arms if arm.lower() in wanted]


def _plan_arm(study: StudyFile, arm: str, resources: Resources | None, out: Path, problems: Problems) -> list[Trial]:
    settings, need, seeds = study.settings(arm), None, None
    with problems.noted():
        seeds = read_section(SeedsConfig, settings).seeds
    with problems.noted():
        need = Need(**read_section(PerRunConfig, settings, "per_run").model_dump())
        if resources and resources.gpus and not _anyone_sets(study, "gpus"):
            need = replace(need, gpus=1)
    try:
        recipe = _load(study, arm, resources.devices if resources and need and need.devices else ())
        if resources is None or need is None or seeds is None:
            return []
        stages = start_chain(recipe)
    except InputError as error:
        problems += str(error).splitlines()  # by line, so that a mistake which all arms share is told once
        return []
    # A starting model is trained inside the run, by a recipe that the study cannot change.
    fixed = stages[1:] if need.devices else stages
    need = replace(need, named=tuple(dict.fromkeys(address for stage in fixed for address in _addresses(stage))))
    problems += _shortages(study, arm, stages, need, resources)
    return [Trial(arm, recipe.model_copy(update={"seed": seed}), need, out) for seed in seeds or [recipe.seed]]


def _load(study: StudyFile, arm: str, addresses: Sequence[str]) -> Recipe:
    settings = study.settings(arm)
    if (named := settings.get(("recipe",))) is None:
        raise InputError(f'{study.arms[arm].place}: arm "{arm}" has no recipe. Add "recipe:" to it, or to the study.')
    if not isinstance(named.value, str):
        raise InputError(f"{named.place}: recipe takes one recipe. Give a file or a shipped name, such as phone.")
    layers = [layer.overrides for layer in study.layers(arm)]
    if addresses:
        if own := next((s for layer in layers for s in layer if s.key == ("device", "addresses") and s.value), None):
            raise InputError(f"{own.place}: per_run.devices would replace these. List them in resources.devices.")
        # A run may be handed any of them, so the recipe has to suit them all.
        layers.append(layer_of({"device.addresses": list(addresses)}, settings["resources", "devices"].place))
    return load_recipe(find_recipe(named.value, named.folder, f"{named.place}: "), layers)


def _addresses(recipe: Recipe) -> list[str]:
    return recipe.device.addresses or ([DEFAULT_DEVICE] if recipe.device.name in ANDROID else [])


def _shortages(study: StudyFile, arm: str, stages: Sequence[Recipe], need: Need, total: Resources) -> Iterator[str]:
    place = study.arms[arm].place
    for kind in KINDS:
        if (wanted := getattr(need, kind)) > (declared := len(getattr(total, kind))):
            yield (
                f"{study.settings(arm)['per_run', kind].place}: per_run.{kind} is {wanted}, and the study has "
                f"{declared}. Lower it, or declare more in resources.{kind}."
            )
    threads = [each for layer in study.layers(arm) for each in layer.overrides if each.key == ("model", "threads")]
    if threads and (stages[0].model.threads or 0) > need.cores:
        yield f"{threads[-1].place}: model.threads is more than a run's cores. Lower it, or raise per_run.cores."
    if not need.gpus and any(stage.model.device == "cuda" for stage in stages):
        yield (
            f'{place}: arm "{arm}" has model.device cuda, and no GPU. '
            "Set resources.gpus, and per_run.gpus if another arm does, or model.device=cpu."
        )
    declared_devices = set(map(identity, total.devices))
    if total.devices and (others := [address for address in need.named if identity(address) not in declared_devices]):
        yield (
            f'{place}: arm "{arm}" uses {others[0]}, which is not in resources.devices. '
            "Add its address there, or set per_run.devices to use those that are."
        )
