"""The commands as functions, for scripts and notebooks. torch is imported only once a recipe has been checked."""

import json
import logging
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from coach.checks.precheck import precheck
from coach.distributed.machine import is_rank
from coach.distributed.stopping import stop_requests
from coach.recipe.fitting import refuse_unknown_model
from coach.recipe.loading import load_recipe, recipe_of_model
from coach.recipe.unused import refuse_unused
from coach.storage import runs
from coach.storage.origins import Origin, device_of, find_origin, trained_origin
from coach.storage.resuming import keeping
from coach.storage.runs import Run
from rollout.devices.base import MAX_INSTRUCTION
from rollout.errors import InputError
from rollout.io.paths import typed_path
from rollout.llm.meter import metering
from rollout.types import Episode

if TYPE_CHECKING:
    from coach.agent.acting import LoadedPolicy

__all__ = ["evaluate", "export", "load_policy", "play", "read_episodes", "read_metrics", "train"]

Overrides = Mapping[str, Any] | Sequence[str]  # {"actor.lr": 1e-5}, or as on the command line

log = logging.getLogger(__name__)


def train(
    recipe: str | Path, overrides: Overrides = (), *, out: str | Path | None = None, accept_changes: bool = False
) -> dict[str, Any]:
    """Trains or resumes, and returns the summary. An interrupt is raised once the run has saved."""
    folder = typed_path(out or Path("runs", Path(recipe).stem))
    loaded = keeping(Run(folder), lambda kept: load_recipe(recipe, [*kept, *_typed(overrides)]))
    if loaded.cluster.local_ranks * loaded.cluster.machines > 1 and not is_rank():
        raise InputError(
            "cluster: a function cannot start ranks. Use python -m coach.train, or run this under torchrun."
        )
    precheck(loaded, Run(folder), accept=accept_changes)
    from coach.training.launch import train_run

    with stop_requests() as requests:
        summary = train_run(loaded, folder, lambda: bool(requests), accept_changes)
    if requests:
        raise KeyboardInterrupt if requests[0] == signal.SIGINT else SystemExit(128 + requests[0])
    return summary


def evaluate(
    target: str | Path, overrides: Overrides = (), *, split: Literal["test", "validation"] = "test"
) -> dict[str, Any]:
    """The report on a run, one of its checkpoints, or a recipe's starting model."""
    origin = find_origin(target, _typed(overrides))
    if split not in ("test", "validation"):
        raise InputError(f'split: there is no split {split!r}. Give "test" or "validation".')
    if origin.recipe.stages:
        raise InputError(
            f"{target}: has stages, which training tests. To test on one, add stages=null and its settings."
        )
    if not origin.recipe.eval.episodes:
        raise InputError("eval.episodes: is 0, so there is nothing to measure. Add eval.episodes=200.")
    if origin.run and origin.run != (named := Run(typed_path(target))) and named.exists():
        log.info(
            "Testing the last stage that has begun, %s. Every stage's tests are in continual.json.", origin.run.folder
        )
    refuse_unused(origin.trained_with, origin.recipe, "evaluate", whole_split=split == "test")
    precheck(origin.recipe)
    from coach.commands.evaluate import evaluate_origin

    return evaluate_origin(origin, split)


def play(
    target: str | Path,
    instruction: str,
    overrides: Overrides = (),
    *,
    to: str | Path | None = None,
    task: str | None = None,
    seed: int = 0,
    out: str | Path = "runs/played",
) -> Episode:
    """Gives the policy one instruction, and adds the episode to `out`. It has no outcome unless something judged it."""
    if not 0 < len(instruction := instruction.strip()) <= MAX_INSTRUCTION:
        raise InputError(
            f"The instruction has {len(instruction):,} characters. Give 1 to the limit of {MAX_INSTRUCTION:,}."
        )
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed {seed}: is no seed. Give a whole number from 0.")
    origin = find_origin(target, [*(device_of(str(to)) if to else ()), *_typed(overrides)])
    refuse_unused(origin.trained_with, origin.recipe, "play")
    precheck(origin.recipe, tasks=False)
    from coach.commands.play import play_once

    with metering(*origin.recipe.budget.judge_caps):
        return play_once(origin, instruction, task, seed, Run(typed_path(out)))


def load_policy(target: str | Path, overrides: Overrides = ()) -> "LoadedPolicy":
    """The policy of a run, a checkpoint, an export or a recipe. It acts as it does in evaluation."""
    folder = typed_path(target)
    is_model = any(folder.glob("*config.json"))
    origin = Origin(recipe_of_model(folder, _typed(overrides))) if is_model else find_origin(target, _typed(overrides))
    refuse_unused(origin.trained_with, origin.recipe, "load_policy")
    refuse_unknown_model(origin.recipe, training=False)
    from coach.commands.play import load_for_acting

    return load_for_acting(origin)


def export(run: str | Path, folder: str | Path, *, merge: bool = False, scorers: bool = False) -> None:
    """Writes a folder for transformers or PEFT."""
    origin = trained_origin(typed_path(run))
    from coach.storage.exporting import export_run

    export_run(typed_path(run), typed_path(folder), merge, scorers)
    if scorers and origin.recipe.needs.probes:
        log.warning("SSMA's probes are not exported, so --scorers adds only a network critic or a learned PRM.")


def read_metrics(run: str | Path) -> list[dict[str, float]]:
    """One row for each iteration."""
    if not (typed_path(run) / runs.METRICS_FILE).is_file():
        raise InputError(f"{run}: has no {runs.METRICS_FILE}. Name the folder given to --out, or one of its stages.")
    return runs.read_metrics(typed_path(run))


def read_episodes(run: str | Path) -> Iterator[Episode]:
    """Those that the folder has kept, oldest first. A screenshot is read when it is used."""
    store = Run(typed_path(run)).episodes
    if not store.folder.is_dir():
        raise InputError(f"{run}: has no episodes. Name the folder given to --out, or one of its stages.")
    return (episode for batch in store.batches() for episode in store.read(batch))


def _typed(overrides: Overrides) -> list[str]:
    if isinstance(overrides, Mapping):  # JSON is YAML too
        return [f"{key}={json.dumps(value, ensure_ascii=False, default=_named)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def _named(value: Any) -> Any:
    """A run stores its recipe as text, so a class or a function goes in by its name."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # numpy's and torch's numbers
        return value.tolist()
    if not getattr(value, "__qualname__", "").isidentifier():
        raise InputError(
            f"overrides: {value!r:.80} has no name that a run could store. Give a class or function from the top "
            "level of a module or notebook, and its arguments under args."
        )
    return f"{value.__module__}:{value.__qualname__}"
