"""The run folder: what is in it, and how it is found again."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coach.config.schema import Recipe
from coach.storage.upgrades import upgrade_best, upgrade_report, upgrade_row
from rollout.errors import InputError
from rollout.io.versions import check_version, read_versioned, reading
from rollout.store import EpisodeStore

RECIPE_FILE, LOCK_FILE, STATE_FILE = "recipe.yaml", ".lock", "state.json"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_VERSION = 2  # which added the probes
METRICS_VERSION = 1
SUMMARY_VERSION = 1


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
        """Its own copy, or its first stage's, so that it outlives what it started from."""
        own = next(iter(self.stages()), self).own_model
        return str(own.resolve()) if own.is_dir() else recipe.model.name

    def weights(self, recipe: Recipe) -> str | None:
        """As `model`, or None where a server holds them."""
        return None if recipe.served else self.model(recipe)

    def latest(self) -> Path | None:
        return max(list_checkpoints(self.checkpoints), default=None)

    def exists(self) -> bool:
        """A run with stages has no checkpoints of its own, and copying may have dropped their empty folder."""
        return self.recipe_file.is_file() and (self.checkpoints.is_dir() or self.stages_folder.is_dir())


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
    if Run(path).recipe_file.is_file() and (path / METRICS_FILE).is_file():
        raise InputError(f"{path}: is a run whose checkpoints are gone. Put one back in its folder checkpoints/.")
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
        cause = "is not a run" if path.exists() else "there is no such folder"
        raise InputError(f"{path}: {cause}. Name the folder given to --out, or one of its checkpoints.")
    read_versioned(found[1] / STATE_FILE, CHECKPOINT_VERSION)
    return found
