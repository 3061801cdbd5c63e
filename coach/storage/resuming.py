"""Who may write to a run's folder, and what a resumed run keeps."""

import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from coach.config.fields import dotted, under
from coach.config.schema import LEARNING_RATES, RESUMABLE, Recipe
from coach.recipe.fitting import refuse_unknown_model
from coach.recipe.loading import Overrides, dump_recipe, load_recipe
from coach.recipe.migrations import BLOCKED_REWARD, keep_rewards, with_earlier_prompt
from coach.recipe.moving import record_place
from coach.recipe.prompts import keep_prompts
from coach.recipe.settings import layer_of
from coach.storage.contents import leaves, named_files
from coach.storage.folders import sole_writer
from coach.storage.inputs import settle_inputs
from coach.storage.provenance import read_provenance, stopped_by, write_provenance
from coach.storage.runs import LOCK_FILE, METRICS_FILE, RECIPE_FILE, Run, read_metrics, read_summary
from rollout.errors import InputError
from rollout.io.files import write_text
from rollout.io.paths import nearest_existing

_RIVAL = "another trainer is using it"
_ROOM = ("storage.keep_checkpoints", "storage.episodes_gb")
_UNLESS_TYPED = ("budget.hours", "budget.judge_tokens", "budget.judge_cost", "storage.wandb")
_REDEFAULTED = ("algorithm", "critic")  # the sections whose defaults have changed since version 1 of recipes
_PLAIN = (("prm", "name", "none"), ("algorithm", "replay", 0), ("algorithm", "rounds", 1))
_FITTED = (("format", "name"), ("model", "max_pixels"), ("collection", "max_tokens"))  # their defaults are the model's

log = logging.getLogger(__name__)


def check_run(run: Run, recipe: Recipe, new_rates: bool = True) -> None:
    """Refuses a folder that holds anything but an earlier part of this same run, with any `new_rates`."""
    if run.exists():
        _check_resumable(run)
        return _check_same(run, continuing(run, recipe), new_rates and _trains_on(run, recipe))
    if run.recipe_file.is_file() and (run.folder / METRICS_FILE).is_file():
        _check_resumable(run)
    nearest = nearest_existing(run.folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out {run.folder}: {nearest} is not a folder that you can write to. Choose another.")
    ours = (LOCK_FILE, run.checkpoints.name, f".{RECIPE_FILE}.partial")  # left by a kill at the very start
    if run.folder.is_dir() and (run.latest() or any(path.name not in ours for path in run.folder.iterdir())):
        raise InputError(f"--out {run.folder}: holds files that are not a run. Choose a new or empty folder.")
    refuse_unknown_model(recipe, training=True)


def continuing(run: Run, recipe: Recipe, announce: bool = False) -> Recipe:
    """In a run that began under other defaults, what the recipe leaves unsaid stays as it was."""
    if not run.exists():
        return recipe
    stored = load_recipe(run.recipe_file)
    recipe = with_earlier_prompt(_keep_fitted(stored, recipe, announce), stored)
    if rewarded := keep_rewards(stored, recipe):
        recipe = rewarded
        if announce:
            log.info("The defaults have changed since this run began. It trains on with %s=1", BLOCKED_REWARD)
    recipe = _keep_plain(stored, recipe, announce)
    if stored.version > 1 or stored.algorithm.name != recipe.algorithm.name:
        return recipe
    sections: dict[str, Any] = {"version": stored.version}  # so it is known as such a run the next time too
    for name in _REDEFAULTED:
        before, now = getattr(stored, name), getattr(recipe, name)
        kept = {key: old for key, old in before if key not in now.model_fields_set and old != getattr(now, key)}
        if kept and announce:
            listed = " ".join(f"{name}.{key}={json.dumps(old)}" for key, old in kept.items())
            log.info("The defaults have changed since this run began. It keeps %s", listed)
        sections[name] = now.model_copy(update=kept)
    return recipe.model_copy(update=sections)


def _keep_fitted(stored: Recipe, recipe: Recipe, announce: bool) -> Recipe:
    """What a model gets by default may change with a release, or with the model's files."""
    keys = [*_FITTED, ("critic", "reply_only"), ("continual", "rehearse")]
    if recipe.format.args or (recipe.format.name != stored.format.name and not recipe.format.model_fields_set):
        keys.append(("format", "args"))
    for name, key in keys:
        old, section = getattr(getattr(stored, name), key), getattr(recipe, name)
        if key not in section.model_fields_set and old != getattr(section, key):
            recipe = recipe.model_copy(update={name: section.model_copy(update={key: old})})
            if announce:
                log.info("The run keeps %s.%s=%.80s, which it began with.", name, key, json.dumps(old, default=str))
    return recipe


def _keep_plain(stored: Recipe, recipe: Recipe, announce: bool) -> Recipe:
    """SSMA once had no PRM, replay or rounds by default."""
    if not recipe.algorithm.name == stored.algorithm.name == "ssma":
        return recipe
    for name, key, plain in _PLAIN:
        section, began = getattr(recipe, name), getattr(getattr(stored, name), key)
        if key not in section.model_fields_set and began == plain != getattr(section, key):
            recipe = recipe.model_copy(update={name: section.model_copy(update={key: plain})})
            if announce:
                log.info("The run keeps %s.%s=%s, which it began with.", name, key, plain)
    return recipe


def keeping(run: Run, load: Callable[[Overrides], Recipe]) -> Recipe:
    """`load` puts layers under the typed overrides. So only those make a resumed run keep less, or spend more."""
    recipe = load([])
    if not run.exists():
        return recipe
    before, now = (dotted(each.model_dump()) for each in (load_recipe(run.recipe_file), recipe))
    kept = {key: before[key] for key in _ROOM if before[key] > now[key]}
    kept |= {key: before[key] for key in _UNLESS_TYPED if before[key] is not None and now[key] is None}
    if not kept:
        return recipe
    recipe = load([layer_of(kept, str(run.recipe_file))])
    if listed := [f"{key}={value}" for key, value in kept.items() if dotted(recipe.model_dump())[key] == value]:
        log.info("The run keeps %s, unless an override says otherwise.", " ".join(listed))
    return recipe


def check_unused(run: Run) -> None:
    """Comes before the devices are tried, since the other trainer may be driving them."""
    if (run.folder / LOCK_FILE).exists():
        with sole_writer(run.folder, LOCK_FILE, _RIVAL):
            pass


@contextmanager
def claim_run(run: Run, recipe: Recipe, accept: bool = False) -> Iterator[None]:
    """Makes this process the folder's only writer. With `accept`, the run's inputs may have changed."""
    with sole_writer(run.folder, LOCK_FILE, _RIVAL):
        run.checkpoints.mkdir(exist_ok=True)
        check_run(run, recipe)
        new = not run.exists()
        settle_inputs(recipe, run, accept)
        _set_aside(run)
        _record_rates(run, recipe)
        write_text(run.recipe_file, dump_recipe(recipe))
        record_place(run.folder)
        keep_prompts(recipe, run.folder)
        written = [path for path in run.folder.iterdir() if path.is_file() and path.name != LOCK_FILE]
        try:
            yield
        except InputError:
            if new:
                _withdraw(run, written)
            raise


def _withdraw(run: Run, written: list[Path]) -> None:
    """A run that was refused before it made anything must not stand in the way of the corrected command."""
    if run.latest() or set(run.folder.iterdir()) - {*written, run.folder / LOCK_FILE, run.checkpoints, run.journal}:
        return
    shutil.rmtree(run.journal, ignore_errors=True)
    for path in written:
        path.unlink()


def _check_resumable(run: Run) -> None:
    if run.latest() or run.stages():
        return
    if read_metrics(run.folder) or run.episodes.begun():
        raise InputError(
            f"--out {run.folder}: holds a run whose checkpoints are gone, so it cannot resume. "
            "Put one back, or choose another --out."
        )
    if not {b"version", b"sglang", b"stages"} <= set(re.findall(rb"(?m)^(\w+):", run.recipe_file.read_bytes())):
        raise InputError(f"--out {run.folder}: its {RECIPE_FILE} is not a run's. Choose a new or empty folder.")


def _set_aside(run: Run) -> None:
    """Where later checkpoints were deleted, their iterations are played again. Their records must outlive that."""
    if not (latest := run.latest()):
        return
    saved, every = int(latest.name), load_recipe(run.recipe_file).storage.checkpoint_every
    later = [row["iteration"] for row in read_metrics(run.folder) if row["iteration"] > saved]
    if all(iteration % every for iteration in later) and read_summary(run).get("iteration", 0) <= saved:
        return  # a kill explains them
    aside = Run(next(path for n in count(1) if not (path := run.superseded / str(n)).exists()))
    aside.folder.mkdir(parents=True)
    shutil.copy(run.folder / METRICS_FILE, aside.folder)
    records = [*run.episodes.folder.glob("[0-9]*"), *run.evaluations.glob("[0-9]*")]
    ahead = [path for path in records if path.name[:6].isdigit() and int(path.name[:6]) > saved]
    for path in filter(Path.exists, (*ahead, run.summary_file)):
        (place := aside.folder / path.relative_to(run.folder)).parent.mkdir(exist_ok=True)
        shutil.move(path, place)
    if entries := read_provenance(run):  # what was accepted later now holds from here on
        moved = [
            each | {"iteration": min(each["iteration"], saved)} if each.get("changed") else each for each in entries
        ]
        write_provenance(run, moved, stopped_by(run))
    log.warning("The run goes back to iteration %d. What came after it is now in %s.", saved, aside.folder)


def _trains_on(run: Run, recipe: Recipe) -> bool:
    """Whoever gives a finished run another rate, and no more budget, has meant a new run."""
    return not (read_summary(run).get("finished") and load_recipe(run.recipe_file).budget == recipe.budget)


def _record_rates(run: Run, recipe: Recipe) -> None:
    if not ((latest := run.latest()) and (entries := read_provenance(run))):
        return
    before, now = (dotted(each.model_dump()) for each in (load_recipe(run.recipe_file), recipe))
    changed = [
        f"{key} ({_shown(before[key])} to {_shown(now[key])})" for key in LEARNING_RATES if before[key] != now[key]
    ]
    if changed:
        entry = entries[-1] | {"iteration": int(latest.name), "changed": changed}
        write_provenance(run, [*entries, entry], stopped_by(run))
        log.warning("%s: after iteration %d, these change: %s", run.folder, int(latest.name), ", ".join(changed))


def _check_same(run: Run, recipe: Recipe, new_rates: bool) -> None:
    before, now = leaves(load_recipe(run.recipe_file).model_dump()), leaves(recipe.model_dump())
    by_content = named_files(recipe).keys() | {"device.args.tasks", "device.args.checkout"}
    by_content |= set() if run.own_model.is_dir() else {"model.name"}
    changes = [
        f"  {key}: {_shown(before.get(key))} in the run, {_shown(now.get(key))} now"
        for key in before | now
        if before.get(key) != now.get(key)
        and not under(key, (*RESUMABLE, *LEARNING_RATES * new_rates))
        and not _moved(before.get(key), now.get(key), key in by_content)
    ]
    if changes:
        fix = f"Undo the change, or give {run.recipe_file} as the recipe, to resume it. Or choose another --out."
        if not new_rates and all(line.split()[0].rstrip(":") in LEARNING_RATES for line in changes):
            fix += " To train it on at another rate, give coach.train a larger budget."
        if latest := run.latest():
            fix += f" To start the new run from these weights, add model.name={latest}"
        raise InputError("\n".join([f"--out {run.folder}: holds a run with other settings.", *changes, fix]))


def _shown(value: object) -> str:
    return "null" if value is None else repr(value)


def _moved(before: object, now: object, by_content: bool) -> bool:
    """Whether a script's plug-in has been put in a file, or a file that is checked by its content lies elsewhere."""
    old, new = str(before), str(now)
    if old.startswith("__main__:"):
        return new.endswith(old.removeprefix("__main__"))
    return by_content and os.path.isabs(old) and os.path.isabs(new) and Path(old).name == Path(new).name
