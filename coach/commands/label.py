"""The arguments of `coach label`."""

import argparse
import hashlib
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from coach.config.fields import dotted, under
from coach.config.schema import RESUMABLE
from coach.labelling import sources
from coach.labelling.making import describe_labels, make_labels
from coach.labelling.models import Models
from coach.storage.runs import Run
from prm.labels import SPLITS
from rollout.data.androidcontrol import read_index
from rollout.data.rows import read_rows
from rollout.errors import InputError
from rollout.io.paths import typed_path
from rollout.llm.meter import describe_usage

MAX_CANDIDATES = 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="SOURCE", help="runs, demonstrations or files of labels, then any key.path=value")
    add("--out", type=typed_path, metavar="DIR", required=True, help="the label set's folder")
    add("--by", type=str.lower, choices=("solver", "prm", "outcome"), help="what labels a run's episodes")
    add("--using", metavar="RUN_OR_RECIPE", help="whose PRM labels a run, or whose policy samples on demonstrations")
    add("--images", type=typed_path, metavar="DIR", help="the screenshots that a file names (default: beside it)")
    add("--only", type=typed_path, metavar="FILE", help="the steps of demonstrations to label, one name on each line")
    add("--candidates", type=int, default=8, metavar="N", help="samples per demonstrated step (default: 8)")
    add("--split-by", type=str.lower, choices=("task", "instruction", "template"), default="task", help="default: task")
    add("--split", type=str.lower, choices=SPLITS, help="put every episode in this split")


def run(arguments: argparse.Namespace) -> int:
    overrides = [text for text in arguments.inputs if "=" in text and not typed_path(text).exists()]
    paths = [typed_path(text) for text in arguments.inputs if text not in overrides]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]}: there is no such run or file. Check the path.")
    runs = [Run(path) for path in paths if path.is_dir()]
    if not paths or not all(run.exists() for run in runs) or 0 < len(runs) < len(paths):
        raise InputError("SOURCE: name either runs or data files. For a folder of files, write DIR/*.")
    using = arguments.using or (str(paths[0]) if runs and arguments.by == "prm" else None)
    with redirect_stdout(sys.stderr), Models(using, overrides) as models:
        source, origin = _from_runs(arguments, runs, models) if runs else _from_files(arguments, paths, models)
        origin["sources"] = [str(path.resolve()) for path in paths]
        labels = make_labels(source, arguments.out, origin, arguments.split_by, arguments.split)
    if not labels.manifest["lines"]:
        raise InputError(f"{paths[0]}: gave no labels. It needs valid actions, in a format that the model can say.")
    print(describe_labels(labels))
    if usage := models.meter.read():
        print(f"  judges: {describe_usage(usage)}")
    return 0


def _from_runs(
    arguments: argparse.Namespace, runs: list[Run], models: Models
) -> tuple[sources.LabelSource, dict[str, Any]]:
    if arguments.by is None:
        raise InputError("--by: say what labels the episodes: solver (the built-in phone's), prm, or outcome.")
    if arguments.by == "prm":
        origin = {"--by": "prm", "PRM": models.prm_name, "settings": _settings(models, "prm")}
        return sources.ByPRM(runs, models), origin
    if models.overrides or arguments.using:
        raise InputError(
            f"--by {arguments.by}: uses no model or recipe. Remove --using and key=value, or use --by prm."
        )
    return (sources.BySolver if arguments.by == "solver" else sources.ByOutcome)(runs), {"--by": arguments.by}


def _from_files(
    arguments: argparse.Namespace, files: list[Path], models: Models
) -> tuple[sources.LabelSource, dict[str, Any]]:
    if arguments.by:
        raise InputError("--by: is for runs. A file's labels come from its rows, so leave it out.")
    if (first := next(read_rows(files[0]), None)) is None:
        raise InputError(f"{files[0]}: has no rows. Is it the right file?")
    if {"label", "action"} & first.fields.keys():
        source = sources.AsGiven(files, arguments.images)
        for _ in source.read():  # so that a bad row is found before anything is written, and can be corrected
            pass
        return source, {"rows": list(map(_digest, files))}
    if not arguments.using:
        raise InputError(f'--using: {files[0]} has no "label", so a policy must sample on it. Name a run or a recipe.')
    if not 1 <= arguments.candidates <= MAX_CANDIDATES:
        raise InputError(f"--candidates {arguments.candidates}: give a number from 1 to {MAX_CANDIDATES}.")
    only = read_index(arguments.only) if arguments.only else None
    origin = {"policy": models.model_name, "settings": _settings(models, "seed", "format", "collection.temperature")}
    origin |= {"--candidates": arguments.candidates, "--only": arguments.only and _digest(arguments.only)}
    return sources.ByDemonstration(files, arguments.images, only, arguments.candidates, models), origin


def _settings(models: Models, *sections: str) -> dict[str, Any]:
    settings = dotted(models.recipe.model_dump(mode="json"))
    return {key: value for key, value in settings.items() if under(key, sections) and not under(key, RESUMABLE)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
