"""A comparison's files: how ours are told from anyone else's, and the options that a study keeps for it."""

import json
import os
import re
import shlex
from pathlib import Path

from coach.config.comparison import ComparisonOptions, flag_of
from coach.storage.runs import Run
from rollout.errors import InputError
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading

OPTIONS_FILE, OPTIONS_VERSION = "comparison.options.json", 1
KINDS = ("json", "html", "csv", "pdf")
PDF_CREATOR = "coach.compare"

_SIGNS = {
    "json": rb'\A\{\s*"version": \d+,\s*"command": "python -m coach\.compare ',
    "html": rb'(?s)\A\s*<!doctype html>.{,400}<link rel="icon" href="data:,">\s*<title>[^<]*: comparison of runs<',
    "csv": rb"\Aarm,seed,(metric,axis,x,value,low,high,runs_ended|measure,after_stage,tested,value)\b",
    "pdf": rb"(?s)\A%PDF.*/Creator \(" + re.escape(PDF_CREATOR.encode()) + rb"\)",
    "unsigned pdf": rb"(?s)\A%PDF(?!.*/CreationDate).*/Creator \(Matplotlib",
    "options": rb'\A\{"version": \d+, "compare": \{',
}
_LARGEST_READ = 2**26


def study_files(study: Path) -> dict[str, Path]:
    return {kind: study / f"comparison.{kind}" for kind in KINDS}


def check_output(path: Path, kind: str, fix: str = "Choose another name, or delete it") -> None:
    """Refuses to replace anything but an earlier comparison."""
    named = path.suffix.lower() == f".{kind}"
    if not os.path.isfile(path):
        if not named and not os.path.exists(path) and Run(path.parent).recipe_file.is_file():
            raise InputError(f"{path}: could be taken for one of the run's files. End its name in .{kind}.")
        return
    if not _is_ours(path, kind) and not (named and not path.stat().st_size):
        raise InputError(f"{path}: is not an earlier comparison's {kind} file, and would be lost. {fix}.")
    if not os.access(path, os.W_OK):  # renaming over it would succeed all the same
        raise InputError(f"{path}: is read-only. {fix}.")


def check_study_files(study: Path) -> None:
    files = study_files(study) | {"options": study / OPTIONS_FILE}
    if _is_ours(files["json"], "json") and _is_ours(files["pdf"], "unsigned pdf"):
        del files["pdf"]  # as earlier studies wrote it
    for kind, path in files.items():
        check_output(path, kind, "Move it, or choose another --out")


def write_options(study: Path, options: ComparisonOptions) -> None:
    record = {"version": OPTIONS_VERSION, "compare": options.model_dump(exclude_defaults=True)}
    write_text(study / OPTIONS_FILE, json.dumps(record) + "\n")


def read_options(study: Path) -> ComparisonOptions:
    """An older study has them only in the command of its comparison. Any other folder has the defaults."""
    kept, figures = study / OPTIONS_FILE, study_files(study)["json"]
    if kept.is_file():
        with reading(kept, "Delete it, and run the study again"):
            return ComparisonOptions.model_validate(read_versioned(kept, OPTIONS_VERSION)["compare"])
    with reading(figures, "Delete it, and run the study again"):
        words = shlex.split(json.loads(figures.read_bytes())["command"]) if _is_ours(figures, "json") else []
        flags = dict(word.split("=", 1) for word in words if "=" in word)
        names = [name for name in ComparisonOptions.model_fields if flag_of(name) in flags]
        return ComparisonOptions.model_validate({name: flags[flag_of(name)] for name in names})


def _is_ours(path: Path, kind: str) -> bool:
    try:
        with path.open("rb") as file:
            return bool(re.search(_SIGNS[kind], file.read(_LARGEST_READ if "pdf" in kind else 4096)))
    except OSError:
        return False
