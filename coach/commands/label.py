"""The arguments of `coach label`."""

import argparse
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from coach.labelling import sources
from coach.labelling.contents import file_digest
from coach.labelling.making import describe_labels, make_labels
from coach.labelling.models import Models
from coach.labelling.resuming import Method, check_folder
from coach.labelling.settings import POLICY_KEYS, contents, deciding, prm_keys, refuse_unused, typed_keys
from coach.storage.inputs import ACCEPT
from coach.storage.runs import Run
from prm.labels import SPLITS
from rollout.data.androidcontrol import read_demonstration_files, read_index
from rollout.data.mistakes import listing_bad_rows
from rollout.data.rows import Row, read_rows
from rollout.errors import InputError
from rollout.io.paths import typed_path
from rollout.llm.meter import describe_usage

CANDIDATES, MAX_CANDIDATES = 8, 1024

Plan = tuple[sources.LabelSource, Method]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="SOURCE", help="runs, demonstrations or files of labels, then any key.path=value")
    add("--out", type=typed_path, metavar="DIR", required=True, help="the label set's folder")
    add("--by", type=str.lower, choices=("solver", "prm", "outcome"), help="what labels a run's episodes")
    add("--using", metavar="RUN_OR_RECIPE", help="whose PRM labels a run, or whose policy samples on demonstrations")
    add("--images", type=typed_path, metavar="DIR", help="the screenshots that a file names (default: beside it)")
    add("--only", type=typed_path, metavar="FILE", help="the steps of demonstrations to label, one name on each line")
    add("--candidates", type=int, metavar="N", help="samples per demonstrated step (default: 8)")
    add("--split-by", type=str.lower, choices=("task", "instruction", "template"), help="default: task")
    add("--split", type=str.lower, choices=SPLITS, help="put every episode in this split")
    add(ACCEPT, action="store_true", help="go on, though a plug-in or a model has changed since the set was begun")


def run(arguments: argparse.Namespace) -> int:
    overrides = [text for text in arguments.inputs if "=" in text and not typed_path(text).exists()]
    paths = [typed_path(text) for text in arguments.inputs if text not in overrides]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]}: there is no such run or file. Check the path.")
    runs = [Run(path) for path in paths if path.is_dir()]
    if not paths or not all(run.exists() for run in runs) or 0 < len(runs) < len(paths):
        raise InputError("SOURCE: name either runs or data files. For a folder of files, write DIR/*.")
    _check_flags(arguments, paths)
    using = arguments.using or (str(paths[0]) if runs and arguments.by == "prm" else None)
    with redirect_stdout(sys.stderr), Models(using, overrides if using else ()) as models:
        arguments.overrides = overrides
        source, method = _from_runs(arguments, runs, models) if runs else _from_files(arguments, paths, models)
        flags = {**method.flags, "--split-by": arguments.split_by or "task", "--split": arguments.split}
        labels = make_labels(source, arguments.out, replace(method, flags=flags), arguments.accept_changes)
    if not labels.manifest["lines"]:
        raise InputError(f"{paths[0]}: gave no labels. It needs valid actions, in a format that the model can say.")
    print(describe_labels(labels))
    if usage := models.meter.read():
        print(f"  judges: {describe_usage(usage)}")
    return 0


def _check_flags(arguments: argparse.Namespace, paths: list[Path]) -> None:
    resolved = [path.resolve() for path in paths]
    if twice := [path for number, path in enumerate(paths) if resolved.index(resolved[number]) < number]:
        raise InputError(f"{twice[0]}: is named twice, so its labels would count twice. Keep one.")
    if arguments.split and arguments.split_by:
        raise InputError("--split-by: has no effect, since --split puts every episode in one split. Keep one of them.")
    if arguments.images and not arguments.images.is_dir():
        raise InputError(f"--images {arguments.images}: there is no such folder. Check the path.")
    check_folder(arguments.out)


def _refuse(arguments: argparse.Namespace, job: str, *flags: str, keys: bool = False) -> None:
    given = [f"--{flag}" for flag in flags if getattr(arguments, flag.replace("-", "_")) is not None]
    if given := given + (typed_keys(arguments.overrides) if keys else []):
        raise InputError(f"{', '.join(given)}: has no effect on {job}. Remove it.")


def _from_runs(arguments: argparse.Namespace, runs: list[Run], models: Models) -> Plan:
    if arguments.by is None:
        raise InputError("--by: say what labels the episodes: solver (the built-in phone's), prm, or outcome.")
    _refuse(arguments, "a run's labels", "images", "only", "candidates")
    if arguments.by == "prm":
        _ = models.rewards  # refuses if no PRM is named
        keys = (*prm_keys(models.recipe), "prm.max_unscored")
        refuse_unused(arguments.overrides, keys, "this PRM's labels")
        return sources.ByPRM(runs, models), _method({"--by": "prm", "PRM": models.prm_name}, models, keys)
    _refuse(arguments, f"--by {arguments.by}, which uses no model or recipe", "using", keys=True)
    return (sources.BySolver if arguments.by == "solver" else sources.ByOutcome)(runs), Method({"--by": arguments.by})


def _from_files(arguments: argparse.Namespace, files: list[Path], models: Models) -> Plan:
    """Reads them through, so that bad rows are found before anything is written."""
    if arguments.by:
        raise InputError("--by: is for runs. A file's labels come from its rows, so leave it out.")
    columns, *_ = (_first_row(file).fields for file in files)
    if "label" in columns or ("action" in columns and not arguments.using):
        _refuse(arguments, "labels that a file gives", "using", "only", "candidates", keys=True)
        source = sources.AsGiven(files, arguments.images)
        if "" not in {episode.split for _, episode in source.read()}:
            _refuse(arguments, 'rows that have a "split"', "split-by")
        return source, Method({"--by": None})
    if not arguments.using:
        raise InputError(f'--using: {files[0]} has no "label", so a policy must sample on it. Name a run or a recipe.')
    candidates = CANDIDATES if arguments.candidates is None else arguments.candidates
    if not 1 <= candidates <= MAX_CANDIDATES:
        raise InputError(f"--candidates {candidates}: give a number from 1 to {MAX_CANDIDATES}.")
    refuse_unused(arguments.overrides, POLICY_KEYS, "sampling on demonstrations")
    only = read_index(arguments.only) if arguments.only else None
    deque(read_demonstration_files(files, arguments.images, pixels=False), 0)
    flags = {"policy": models.model_name, "--candidates": candidates}
    flags["--only"] = arguments.only and file_digest(arguments.only)
    return sources.ByDemonstration(files, arguments.images, only, candidates, models), _method(
        flags, models, POLICY_KEYS
    )


def _first_row(file: Path) -> Row:
    """Bad rows before it are listed later, with the rest."""
    with listing_bad_rows() as bad:
        if first := next(read_rows(file, bad), None):
            bad.clear()
    if first is None:
        raise InputError(f"{file}: has no rows. Is it the right file?")
    return first


def _method(flags: dict[str, Any], models: Models, keys: Sequence[str]) -> Method:
    settings = deciding(models.recipe, keys)
    weights = {"model.name": models.weights_digest()} if "model.name" in keys else {}
    return Method(flags, settings, contents(settings) | weights)
