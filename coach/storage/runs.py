"""The run folder: who may write to it, and how it is found again."""

import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from coach.config.fields import dotted, under
from coach.config.schema import RESUMABLE, Recipe
from coach.recipe.loading import Overrides, dump_recipe, load_recipe
from coach.recipe.migrations import BLOCKED_REWARD, keep_rewards
from coach.recipe.settings import layer_of
from coach.storage.contents import leaves, named_files
from coach.storage.folders import sole_writer
from coach.storage.upgrades import upgrade_best, upgrade_report, upgrade_row
from rollout.errors import InputError
from rollout.io.files import write_text
from rollout.io.paths import nearest_existing
from rollout.io.versions import check_version, read_versioned, reading
from rollout.store import EpisodeStore

RECIPE_FILE, LOCK_FILE, STATE_FILE = "recipe.yaml", ".lock", "state.json"
METRICS_FILE = "metrics.jsonl"
_RIVAL = "another trainer is using it"
CHECKPOINT_VERSION = 1
METRICS_VERSION = 1
SUMMARY_VERSION = 1

_ROOM = ("storage.keep_checkpoints", "storage.episodes_gb")
_CAPS = ("budget.judge_tokens", "budget.judge_cost")
_REDEFAULTED = ("algorithm", "critic")  # the sections whose defaults have changed since version 1 of recipes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Inside:
    """A path in a run's folder, as an attribute."""

    name: str

    def __get__(self, run: "Run", owner: type) -> Path:
        return run.folder / self.name if run else Path(self.name)


@dataclass(frozen=True)
class Run:
    folder: Path

    recipe_file = _Inside(RECIPE_FILE)
    summary_file = _Inside("summary.json")
    split_file = _Inside("split.json")
    continual_file = _Inside("continual.json")
    checkpoints = _Inside("checkpoints")
    stages_folder = _Inside("stages")
    evaluations = _Inside("evaluations")
    superseded = _Inside("superseded")  # what came after the checkpoint that a run has gone back to
    journal = _Inside("journal")  # of tests that are under way
    own_model = _Inside("model")  # the starting model, where the recipe's name for it could later mean other weights
    start = _Inside("start")  # the run that trains the starting model, where `model.name` is a recipe

    @property
    def episodes(self) -> EpisodeStore:
        return EpisodeStore(self.folder / "episodes")

    def stage(self, number: int, name: str) -> "Run":
        return Run(self.stages_folder / f"{number:02d}-{name}")

    def stages(self) -> list["Run"]:
        """Those that have begun, in order."""
        return list(map(Run, sorted(self.stages_folder.glob("[0-9][0-9]-*"))))

    def earlier_stages(self) -> list["Run"]:
        """Of the run that this one is a stage of, if it is one."""
        own = Run(Path(os.path.abspath(self.folder)))
        stages = whole.stages() if (whole := Run(own.folder.parent.parent)).exists() else []
        return stages[: stages.index(own)] if own in stages else []

    def latest_stage(self) -> "Run | None":
        return next((stage for stage in reversed(self.stages()) if stage.latest()), None)

    def model(self, recipe: Recipe) -> str:
        return str(self.own_model.resolve()) if self.own_model.is_dir() else recipe.model.name

    def latest(self) -> Path | None:
        return max(list_checkpoints(self.checkpoints), default=None)

    def exists(self) -> bool:
        """A run with stages has no checkpoints of its own, and copying may have dropped their empty folder."""
        return self.recipe_file.is_file() and (self.checkpoints.is_dir() or self.stages_folder.is_dir())

    def check(self, recipe: Recipe) -> None:
        """Refuses a folder that holds anything but an earlier part of this same run."""
        if self.exists():
            self._check_resumable()
            return self._check_same(self.continuing(recipe))
        nearest = nearest_existing(self.folder)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"--out {self.folder}: {nearest} is not a folder that you can write to. Choose another.")
        ours = (LOCK_FILE, self.checkpoints.name, f".{RECIPE_FILE}.partial")  # left by a kill at the very start
        if self.folder.is_dir() and (self.latest() or any(path.name not in ours for path in self.folder.iterdir())):
            raise InputError(f"--out {self.folder}: holds files that are not a run. Choose a new or empty folder.")

    def continuing(self, recipe: Recipe, announce: bool = False) -> Recipe:
        """In a run that began under other defaults, what the recipe leaves unsaid stays as it was."""
        if not self.exists():
            return recipe
        if rewarded := keep_rewards(stored := load_recipe(self.recipe_file), recipe):
            recipe = rewarded
            if announce:
                log.info("The defaults have changed since this run began. It trains on with %s=1", BLOCKED_REWARD)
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

    def keeping(self, load: Callable[[Overrides], Recipe]) -> Recipe:
        """`load` puts layers under the typed overrides. So only those make a resumed run keep less, or spend more."""
        recipe = load([])
        if not self.exists():
            return recipe
        before, now = (dotted(each.model_dump()) for each in (load_recipe(self.recipe_file), recipe))
        kept = {key: before[key] for key in _ROOM if before[key] > now[key]}
        kept |= {key: before[key] for key in _CAPS if before[key] is not None and now[key] is None}
        if not kept:
            return recipe
        recipe = load([layer_of(kept, str(self.recipe_file))])
        if listed := [f"{key}={value}" for key, value in kept.items() if dotted(recipe.model_dump())[key] == value]:
            log.info("The run keeps %s, unless an override says otherwise.", " ".join(listed))
        return recipe

    def check_unused(self) -> None:
        """Comes before the devices are tried, since the other trainer may be driving them."""
        if (self.folder / LOCK_FILE).exists():
            with sole_writer(self.folder, LOCK_FILE, _RIVAL):
                pass

    @contextmanager
    def claim(self, recipe: Recipe, check_more: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Makes this process the folder's only writer. `check_more` comes before anything is written."""
        with sole_writer(self.folder, LOCK_FILE, _RIVAL):
            self.checkpoints.mkdir(exist_ok=True)
            self.check(recipe)
            check_more()
            self._set_aside()
            write_text(self.recipe_file, dump_recipe(recipe))
            yield

    def _check_resumable(self) -> None:
        if self.latest() or self.stages():
            return
        if read_metrics(self.folder) or self.episodes.begun():
            raise InputError(
                f"--out {self.folder}: holds a run whose checkpoints are gone, so it cannot resume. "
                "Put one back, or choose another --out."
            )
        if not {b"version", b"sglang", b"stages"} <= set(re.findall(rb"(?m)^(\w+):", self.recipe_file.read_bytes())):
            raise InputError(f"--out {self.folder}: its {RECIPE_FILE} is not a run's. Choose a new or empty folder.")

    def _set_aside(self) -> None:
        """Where later checkpoints were deleted, their iterations are played again. Their records must outlive that."""
        if not (latest := self.latest()):
            return
        saved, every = int(latest.name), load_recipe(self.recipe_file).storage.checkpoint_every
        later = [row["iteration"] for row in read_metrics(self.folder) if row["iteration"] > saved]
        if all(iteration % every for iteration in later) and read_summary(self).get("iteration", 0) <= saved:
            return  # a kill explains them
        aside = Run(next(path for n in count(1) if not (path := self.superseded / str(n)).exists()))
        aside.folder.mkdir(parents=True)
        shutil.copy(self.folder / METRICS_FILE, aside.folder)
        records = [*self.episodes.folder.glob("[0-9]*"), *self.evaluations.glob("[0-9]*")]
        ahead = [path for path in records if path.name[:6].isdigit() and int(path.name[:6]) > saved]
        for path in filter(Path.exists, (*ahead, self.summary_file)):
            (place := aside.folder / path.relative_to(self.folder)).parent.mkdir(exist_ok=True)
            shutil.move(path, place)
        log.warning("The run goes back to iteration %d. What came after it is now in %s.", saved, aside.folder)

    def _check_same(self, recipe: Recipe) -> None:
        before, now = leaves(load_recipe(self.recipe_file).model_dump()), leaves(recipe.model_dump())
        by_content = named_files(recipe).keys() | {"device.args.tasks", "device.args.checkout"}
        by_content |= set() if self.own_model.is_dir() else {"model.name"}
        changes = [
            f"  {key}: {before.get(key)!r} in the run, {now.get(key)!r} now"
            for key in before | now
            if before.get(key) != now.get(key)
            and not under(key, RESUMABLE)
            and not _moved(before.get(key), now.get(key), key in by_content)
        ]
        if changes:
            fix = "Undo the change to resume it, or choose another --out."
            if latest := self.latest():
                fix += f" To start the new run from these weights, add model.name={latest}"
            raise InputError("\n".join([f"--out {self.folder}: holds a run with other settings.", *changes, fix]))


def _moved(before: object, now: object, by_content: bool) -> bool:
    """Whether a script's plug-in has been put in a file, or a file that is checked by its content lies elsewhere."""
    old, new = str(before), str(now)
    if old.startswith("__main__:"):
        return new.endswith(old.removeprefix("__main__"))
    return by_content and os.path.isabs(old) and os.path.isabs(new) and Path(old).name == Path(new).name


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """Without a last row that is still being written, or that a full disk cut short."""
    path, rows = folder / METRICS_FILE, []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else (), 1):
        with reading(f"{path}:{number}"):
            row = check_version(json.loads(line), METRICS_VERSION, f"{path}:{number}")
            rows.append({"iteration": row["iteration"]} | {name: row[name] for name in row if name != "version"})
            rows[-1] = upgrade_row(rows[-1])
    return rows


def read_summary(run: Run) -> dict[str, Any]:
    """Empty until the run has first stopped."""
    if not run.summary_file.is_file():
        return {}
    summary = upgrade_report(read_versioned(run.summary_file, SUMMARY_VERSION))
    return upgrade_best(summary, read_metrics(run.folder)) if summary.get("faults") else summary


def list_checkpoints(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[0-9]*") if path.name.isdigit() and len(path.name) >= 6)


def iteration_of(checkpoint: Path) -> int:
    """Not from its name, which may be "." or one that the user gave it."""
    with reading(checkpoint / STATE_FILE):
        return int(read_versioned(checkpoint / STATE_FILE, CHECKPOINT_VERSION)["iteration"])


def find_checkpoint(path: Path) -> tuple[Run, Path] | None:
    """The run and checkpoint that a path names, if it names either. A run stands for its latest checkpoint."""
    if Run(path).exists():
        path = stage.folder if (stage := Run(path).latest_stage()) else path
        if (latest := Run(path).latest()) is None:
            raise InputError(f"{path}: has no checkpoint yet. Let it train first.")
        return Run(path), latest
    absolute = Path(os.path.abspath(path))
    if (path / STATE_FILE).is_file():
        # Either checkpoints/ or the path itself may be a link.
        owners = (Run(place.parent.parent) for place in (absolute, path.resolve()))
        if (owner := next(filter(Run.exists, owners), None)) is None:
            raise InputError(f"{path}: a checkpoint needs its run's {RECIPE_FILE}. Keep it in RUN/checkpoints/.")
        return owner, path
    typed = absolute if path.name.isdigit() else path  # any other bare name may be a recipe or a model
    if typed.parent.name == "checkpoints" and (run := Run(typed.parent.parent)).exists():
        kept = ", ".join(checkpoint.name for checkpoint in list_checkpoints(run.checkpoints))
        raise InputError(f"{path}: there is no such checkpoint. The run has kept: {kept}.")
    return None


def require_checkpoint(path: Path) -> tuple[Run, Path]:
    if (found := find_checkpoint(path)) is None:
        raise InputError(f"{path}: is not a run. Name the folder given to --out, or one of its checkpoints.")
    read_versioned(found[1] / STATE_FILE, CHECKPOINT_VERSION)
    return found
