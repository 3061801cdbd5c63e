"""A checkpoint is one folder, renamed into place once it is whole."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from coach.agent.learner import Learner
from coach.agent.probes import Probes
from coach.config.run import BudgetConfig
from coach.distributed.ranks import ALONE, RankLost, Ranks
from coach.storage.runs import CHECKPOINT_VERSION, STATE_FILE, list_checkpoints
from coach.storage.upgrades import upgrade_report, upgrade_row
from rollout.errors import InputError
from rollout.io.files import replacing
from rollout.io.versions import read_versioned, reading

PROBES_FILE = "probes.safetensors"
_PARTIAL = ".partial"


@dataclass
class Progress:
    """All that a run remembers beside weights and episodes. Counts leave out evaluation."""

    iteration: int = 0
    seconds: float = 0.0
    wall_seconds: float = 0.0  # with start-up, evaluation and saving
    device_steps: int = 0
    device_resets: int = 0
    device_seconds: float = 0.0
    candidates: int = 0
    fresh_candidates: int = 0  # sampled outside collection
    phase_seconds: dict[str, float] = field(default_factory=dict)
    faults: dict[str, int] = field(default_factory=dict)  # by device, in evaluation too
    faults_in_a_row: int = 0
    stalled: int = 0  # iterations in a row with no gradient
    best_iteration: int | None = None
    best_success: float | None = None
    start: dict[str, Any] | None = None  # the starting policy's test results, by decoding
    start_owed: bool = False  # whether that policy has yet to be measured, so its checkpoint has to stay
    judge_usage: dict[str, float] = field(default_factory=dict)  # of LLM judges, in evaluation too
    curriculum: dict[str, Any] = field(default_factory=dict)
    hacking: str | None = None  # the latest warning
    told_of_idling: bool = False
    memory: dict[str, Any] = field(default_factory=dict)  # the algorithm's
    row: dict[str, Any] = field(default_factory=dict)  # this iteration's metrics

    def has_spent(self, budget: BudgetConfig) -> bool:
        out_of_steps = budget.device_steps is not None and self.device_steps >= budget.device_steps
        on_target = budget.success is not None and (self.best_success or 0) >= budget.success
        out_of_time = budget.share_of_time(self.wall_seconds) >= 1
        return (
            self.iteration >= budget.iterations or out_of_steps or out_of_time or on_target or self.has_stalled(budget)
        )

    def has_stalled(self, budget: BudgetConfig) -> bool:
        return 0 < budget.stalled <= self.stalled

    def note_validation(self, row: Mapping[str, float]) -> None:
        """Of two equally good iterations the earlier is the best, whichever was validated first."""
        if not row.get("eval/episodes"):
            return
        success, iteration = row["eval/success"], int(row["iteration"])
        if self.best_success is None or (success, -iteration) > (self.best_success, -(self.best_iteration or 0)):
            self.best_iteration, self.best_success = iteration, success


def save_checkpoint(
    folder: Path,
    progress: Progress,
    learners: Mapping[str, Learner],
    keep: int | None,
    ranks: Ranks = ALONE,
    probes: Probes | None = None,
) -> None:
    """The files are the same whatever the ranks and the ZeRO stage, so any other set-up can resume from them.

    For that, the first rank holds one role's AdamW state in main memory, at 8 bytes per trained weight.
    Without `keep`, no other checkpoint is deleted.
    """
    final, partial = checkpoint_of(folder, progress.iteration), folder / _PARTIAL
    try:
        ranks.once(lambda: _empty(partial))
        for role, learner in learners.items():
            _write_tensors(learner.weights_dict(), partial / f"{role}.safetensors", ranks)
            _write_tensors(learner.state_dict(), partial / f"{role}.optimizer.safetensors", ranks)
        if probes:
            _write_tensors(probes.state_dict(), partial / PROBES_FILE, ranks)
        ranks.once(lambda: _seal(partial, progress))
    except RankLost:
        raise
    except OSError as error:
        if ranks.is_main:
            shutil.rmtree(partial, ignore_errors=True)
        raise ranks.agree(
            OSError(f"cannot save {final}: {error}. The last checkpoint is intact. Check the disk's free space")
        ) from error
    ranks.once(lambda: partial.rename(final))
    if keep:
        ranks.once(lambda: prune_checkpoints(folder, progress, keep))


def checkpoint_of(folder: Path, iteration: int) -> Path:
    return folder / f"{iteration:06d}"


def amend_checkpoint(checkpoint: Path, progress: Progress, names: Sequence[str]) -> None:
    """Stores these fields, which have become known since it was saved. The others may be of an unfinished iteration."""
    state = json.loads((checkpoint / STATE_FILE).read_text()) | {name: getattr(progress, name) for name in names}
    with replacing(checkpoint / STATE_FILE) as partial, partial.open("w") as file:
        json.dump(state, file)
        file.flush()
        os.fsync(file.fileno())


def prune_checkpoints(folder: Path, progress: Progress, keep: int) -> None:
    needed = (progress.best_iteration, 0 if progress.start_owed else None)
    shutil.rmtree(folder / _PARTIAL, ignore_errors=True)
    for old in list_checkpoints(folder)[:-keep]:
        if int(old.name) not in needed and _only_ours(old):
            shutil.rmtree(old.rename(folder / _PARTIAL))  # renamed first, so a kill leaves no half of a checkpoint


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def _write_tensors(tensors: dict[str, torch.Tensor], path: Path, ranks: Ranks) -> None:
    def write() -> None:
        try:
            save_file(tensors, path)
        except SafetensorError as error:
            raise OSError(str(error)) from error

    ranks.once(write)


def _seal(partial: Path, progress: Progress) -> None:
    (partial / STATE_FILE).write_text(json.dumps({"version": CHECKPOINT_VERSION, **asdict(progress)}))
    for path in partial.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _only_ours(checkpoint: Path) -> bool:
    names = [path.name for path in checkpoint.glob("[!.]*") if path.suffix != ".safetensors"]
    return names == [STATE_FILE] and not checkpoint.is_symlink()


def read_progress(checkpoint: Path) -> Progress:
    with reading(checkpoint / STATE_FILE):
        state = upgrade_report(read_versioned(checkpoint / STATE_FILE, CHECKPOINT_VERSION))
        return TypeAdapter(Progress).validate_python(state | {"row": upgrade_row(state.get("row", {}))})


def version_of(checkpoint: Path) -> int:
    with reading(checkpoint / STATE_FILE):
        return int(read_versioned(checkpoint / STATE_FILE, CHECKPOINT_VERSION)["version"])


def load_weights(checkpoint: Path, learners: Mapping[str, Learner], probes: Probes | None = None) -> None:
    if probes:
        probes.load_state_dict(_read_tensors(checkpoint / PROBES_FILE) if version_of(checkpoint) > 1 else {})
    for role, learner in learners.items():
        path = checkpoint / f"{role}.safetensors"
        saved = _read_tensors(path)
        if {name: weight.shape for name, weight in saved.items()} != learner.shapes:
            raise InputError(f"{path}: does not fit this model. Keep the run's own model, tuning and rank.")
        learner.optimizer.write_weights(saved)


def resume(checkpoint: Path, learners: Mapping[str, Learner], probes: Probes | None = None) -> None:
    """Restores weights and optimizers."""
    load_weights(checkpoint, learners, probes)
    for role, learner in learners.items():
        learner.load_state_dict(_read_tensors(checkpoint / f"{role}.optimizer.safetensors"))


def weight_names(checkpoint: Path, role: str) -> list[str]:
    """None if the role was not trained. Only the file's header is read."""
    if not (path := checkpoint / f"{role}.safetensors").exists():
        return []
    with _reading_tensors(path), safe_open(path, "pt") as file:
        return list(file.keys())


def _read_tensors(path: Path) -> dict[str, torch.Tensor]:
    with _reading_tensors(path):
        return load_file(path)


@contextmanager
def _reading_tensors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = f"is damaged ({error})" if path.exists() else "is missing"
        raise InputError(
            f"{path}: {cause}. Restore it, or delete {path.parent} to fall back on an earlier one."
        ) from error
