"""Ties a run to what it was made from: weights, plug-ins, tasks and data. It needs no torch.

Some changes can go unnoticed:

- Runs of 0.1.0 recorded only their model.
- Weights, and files over 256 MB, are sampled.
- Images count by name and size, and only under `data.images`.
- Of a plug-in's imports, only modules beside it count.
- Workers' arguments and notebooks' classes go unseen.
"""

import logging
import re
import shutil
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from coach.config.addresses import is_worker
from coach.config.fields import under
from coach.config.schema import SERVED, Recipe
from coach.recipe.loading import load_recipe
from coach.recipe.normalising import SUFFIXES
from coach.recipe.stages import stage_order, stage_recipe
from coach.storage.contents import contents, named_files
from coach.storage.provenance import describe_model, read_provenance, record_provenance, stopped_by, write_provenance
from coach.storage.runs import Run
from rollout.devices import task_revisions
from rollout.errors import DeviceFault, InputError, JudgeError
from rollout.model.source import base_digest, find_source, weights_digest
from rollout.types import Template

ACCEPT = "--accept-changes"
MODEL, WORKER = "model.name", "device.worker"
MAX_LISTED = 20

Inputs = Mapping[str, str]  # digests, by a key of the recipe or by "task NAME"

log = logging.getLogger(__name__)


class InputsChanged(InputError):
    pass


def check_inputs(recipe: Recipe, run: Run) -> None:
    """Refuses what has changed since the run or a stage recorded it, as far as that shows without a device."""
    for own, each in _parts(recipe, run):
        _refuse(own, each, _changes(own, each, inputs_of(own, each)))


def check_weights(run: Run, recipe: Recipe) -> None:
    """A checkpoint means nothing on other weights than those that it was trained on."""
    _refuse(recipe, run, [name for name in _changes(recipe, run, _weights(recipe, run)) if name == MODEL])


def settle_inputs(recipe: Recipe, run: Run, accept: bool) -> None:
    """Refuses the changes, or marks the iteration after which they count. Only the folder's writer may call."""
    for own, each in _parts(recipe, run):
        _settle(own, each, inputs_of(own, each), accept)


def record_inputs(recipe: Recipe, run: Run, accept: bool, templates: Iterable[Template], used: Iterable[str]) -> None:
    """Once the model is loaded and the devices have named their `templates`, of which the run has `used` some."""
    tasks, now = task_inputs(templates), _weights(recipe, run) | contents(recipe)
    for earlier in run.earlier_stages():  # their tasks are tested again after this stage
        _settle(recipe, earlier, tasks, accept)
        if entries := read_provenance(earlier):
            write_provenance(earlier, entries)  # it has been corrected by now
    _settle(recipe, run, now | tasks, accept)
    now |= {name: tasks[name] for name in (WORKER, *map("task {}".format, used)) if name in tasks}
    if known := run.latest() and next((e["inputs"] for e in reversed(read_provenance(run)) if "inputs" in e), None):
        # A file that an argument names, and that was not there at the start, is the plug-in's output.
        now = known | {name: digest for name, digest in now.items() if name in known or ".args." not in name}
    record_provenance(run, run.weights(recipe), now)


def note_stop(recipe: Recipe, run: Run, error: Exception) -> None:
    """Remembers the plug-ins and tasks that the error points to, so that correcting them needs no flag."""
    if isinstance(error, InputsChanged):
        return
    told = "".join(traceback.format_exception(error))
    sections = ("device",) if isinstance(error, DeviceFault) else SERVED if isinstance(error, JudgeError) else ()
    code = {name: path for name, path in named_files(recipe).items() if name.endswith(".name")}
    for each in (run, *run.stages()):
        if entries := read_provenance(each):
            names = entries[-1].get("inputs", {})
            blamed = [name for name in names if under(name, sections) or (name in code and str(code[name]) in told)]
            tasks = [name for name in names if name.startswith("task ") and sections == ("device",)]
            if blamed := blamed + [name for name in tasks if re.search(_naming(name), told)]:
                write_provenance(each, entries, blamed)


def inputs_of(recipe: Recipe, run: Run) -> dict[str, str]:
    found = _weights(recipe, run) | contents(recipe)
    if not any(map(is_worker, recipe.device.addresses)):
        with suppress(InputError):  # opening the device reports it
            own = task_revisions(recipe.device.name, recipe.device.args)
            found |= {f"task {name}": revision for name, revision in own.items()}
    return found


def task_inputs(templates: Iterable[Template]) -> dict[str, str]:
    """With the code of the worker's plug-in that offers them."""
    pairs = (pair for each in templates for pair in ((f"task {each.name}", each.revision), (WORKER, each.code)))
    return {name: digest for name, digest in pairs if digest}


def accepted_changes(run: Run) -> dict[int, list[str]]:
    """By the last iteration before them."""
    changes: dict[int, list[str]] = {}
    for entry in read_provenance(run):
        if entry.get("changed"):
            changes.setdefault(entry["iteration"], []).extend(entry["changed"])
    return changes


def changed_inputs(run: Run, now: Inputs) -> list[str]:
    """The inputs that are not what the run last recorded."""
    known = entries[-1].get("inputs", {}) if (entries := read_provenance(run)) else {}
    return [name for name, digest in now.items() if known.get(name, digest) != digest]


def _parts(recipe: Recipe, run: Run) -> Iterator[tuple[Recipe, Run]]:
    """Those that have recorded their inputs."""
    parts = [
        (stage_recipe(recipe, name, recipe.model.name), run.stage(number, name))
        for number, name in enumerate(stage_order(recipe), 1)
    ]
    return ((own, each) for own, each in parts or [(recipe, run)] if read_provenance(each))


def _weights(recipe: Recipe, run: Run) -> dict[str, str]:
    """Only of those outside the run. Its own copy cannot change, and may differ from seed to seed."""
    if recipe.served or (model := run.model(recipe)).endswith(SUFFIXES):
        return {}
    source, own = find_source(model), run.own_model.resolve()
    if Path(source.base).is_relative_to(own) or not (base := base_digest(source.base)):
        return {}
    parts = [weights_digest(folder) for _, folder in sorted(source.saved.items()) if not folder.is_relative_to(own)]
    return {MODEL: "+".join([base, *parts])}


def _changes(recipe: Recipe, run: Run, now: Inputs) -> list[str]:
    entries = read_provenance(run)
    if not entries or not run.latest():
        return []
    if "inputs" in entries[-1]:
        return changed_inputs(run, now)
    # Version 0.1.0 recorded only the model. Its recipe's files can still be compared with those that are named now.
    before = contents(load_recipe(run.recipe_file))
    other_model = MODEL in now and entries[-1]["model"] != describe_model(run.model(recipe))
    # AndroidWorld's tasks and waits have changed since then.
    tasks = [name for name in now if name.startswith("task ") and recipe.device.name == "androidworld"]
    return [MODEL] * other_model + tasks + [name for name in now if before.get(name, now[name]) != now[name]]


def _refuse(recipe: Recipe, run: Run, changed: list[str]) -> None:
    if changed and (changed := [name for name in changed if name not in stopped_by(run)]):
        places = {**named_files(recipe), MODEL: MODEL in changed and find_source(run.model(recipe)).base}
        tasks = recipe.device.args.get("tasks") or "on the device"
        lines = [f"  {name}: {places.get(name, tasks if name.startswith('task ') else 'its code')}" for name in changed]
        raise InputsChanged(
            "\n".join(
                [
                    f"{run.folder}: what it was trained with has changed.",
                    *lines[:MAX_LISTED],
                    f"Put it back, or start a new run. Or resume with coach.train {ACCEPT}, which marks the change.",
                ]
            )
        )


def _settle(recipe: Recipe, run: Run, now: Inputs, accept: bool) -> None:
    changed, latest = _changes(recipe, run, now), run.latest()
    if not accept:
        _refuse(recipe, run, changed)
    if changed or changed_inputs(run, now):  # a test that was under way has to be played again
        shutil.rmtree(run.journal, ignore_errors=True)
        if (whole := Run(run.folder.parent.parent)).exists() and run in whole.stages():
            shutil.rmtree(whole.journal, ignore_errors=True)
    if changed and latest:
        *_, last = entries = read_provenance(run)
        inputs = last.get("inputs", {}) | {name: now[name] for name in changed}
        entry = last | {"inputs": inputs, "iteration": int(latest.name), "changed": changed}
        write_provenance(run, [*entries, entry], stopped_by(run))
        log.warning("%s: after iteration %d, these change: %s", run.folder, int(latest.name), ", ".join(changed))


def _naming(task: str) -> str:
    return rf"(?<![\w.]){re.escape(task.removeprefix('task '))}(?!\w)"
