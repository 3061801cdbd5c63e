"""Digests of the files that a recipe names. They depend on what a file holds, and never on where it is."""

import ast
import hashlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from coach.config.fields import dotted, under
from coach.config.schema import RESUMABLE, Recipe
from coach.datasets.runs import files_of, holds_episodes
from prm.labels import INDEX
from rollout.devices import WITH_TASK_FILE
from rollout.devices.revisions import code_in
from rollout.io.digests import files_digest
from rollout.io.paths import typed_path
from rollout.model.source import weights_digest

OUR_PACKAGES = ("coach", "critic", "prm", "rollout")
_DATA = ("algorithm.data", "data.train", "data.keep", "data.test", "data.images")
_DEVICE_CODE = ("device.args.actions",)
_WHOLE_BYTES = 2**28  # a larger file is sampled


def leaves(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted settings, in which each part of a PRM and each data file has a key of its own."""
    flat = dotted(tree)
    for key in [key for key, value in flat.items() if isinstance(value, list) and key.endswith((*_DATA, "prm.parts"))]:
        flat |= dotted({key: {str(index): each for index, each in enumerate(flat.pop(key))}})
    return flat


def named_files(recipe: Recipe) -> dict[str, Path]:
    """By key: plug-ins' code, data, and the files and models that plug-ins' arguments name."""
    files = {}
    for key, value in leaves(recipe.model_dump()).items():
        own = key.split(".", 2)[2] if key.startswith("stages.") else key
        if not isinstance(value, str) or not value or under(own, (*RESUMABLE, "model")):
            continue
        path = typed_path(value)
        if ".args." in own:
            is_tasks = own == "device.args.tasks" and recipe.device.name in WITH_TASK_FILE  # each task has a revision
            if (os.path.isfile(path) and not is_tasks) or os.path.isfile(path / "config.json"):
                files[key] = path
            elif own in _DEVICE_CODE and (source := source_file(value.rpartition(":")[0])):
                files[key] = source
        elif under(own, _DATA):
            files[key] = path
        elif own.endswith(".name") and (source := source_file(value.rpartition(":")[0])):
            files[key] = source
    return files


def contents(recipe: Recipe) -> dict[str, str]:
    """Without what is missing, which whatever reads it reports."""
    digests = {}
    for key, path in named_files(recipe).items():
        with suppress(OSError, SyntaxError, ValueError):
            digests[key] = code_digest(path) if path.suffix == ".py" else _data_digest(path)
    for key, value in leaves(recipe.model_dump()).items():
        if key.endswith(".name") and str(value).startswith("__main__:"):
            with suppress(OSError, TypeError, SyntaxError):  # a notebook keeps no source of a class
                if code := list(_script_code(value.partition(":")[2], set())):
                    digests[f"{key} in the script"] = _text_digest(*code)
    return digests


def source_file(source: str) -> Path | None:
    if source.endswith(".py"):
        return Path(source)
    if source and source.partition(".")[0] not in (*OUR_PACKAGES, "__main__"):
        with suppress(ImportError, ValueError):
            if (spec := importlib.util.find_spec(source)) and spec.origin:
                return Path(spec.origin)
    return None


def code_digest(file: Path) -> str:
    return _text_digest(*_code(file, set()))


def _code(file: Path, seen: set[Path]) -> Iterator[str]:
    """Without comments and layout. The modules beside it that it imports count too."""
    seen.add(file)
    yield code_in(file)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            for beside in (file.with_name(f"{name.rpartition('.')[2]}.py") for name in names):
                if beside not in seen and beside.is_file():
                    yield from _code(beside, seen)


def _script_code(name: str, seen: set[str]) -> Iterator[str]:
    """A script's function or class, and those that it uses. Its other lines, such as the budget, may change."""
    thing = vars(sys.modules["__main__"]).get(name)
    if name not in seen and (inspect.isfunction(thing) or inspect.isclass(thing)) and thing.__module__ == "__main__":
        seen.add(name)
        yield ast.unparse(tree := ast.parse(inspect.getsource(thing)))
        for used in (node.id for node in ast.walk(tree) if isinstance(node, ast.Name)):
            yield from _script_code(used, seen)


def _data_digest(path: Path) -> str:
    if (path / "config.json").is_file():
        return weights_digest(path)
    if holds_episodes(path):
        return files_digest([(path, file) for file in files_of(path)], _WHOLE_BYTES)
    if (path / INDEX).is_file():  # a label set, whose index names each screenshot by its pixels
        path = path / INDEX
    if not path.is_dir():
        return files_digest([(path, path)], _WHOLE_BYTES)
    # Reading a data set's every screenshot would take minutes.
    images = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in (".png", ".jpg", ".jpeg", ".webp"))
    return _text_digest(*(f"{file.relative_to(path).as_posix()} {file.stat().st_size}" for file in images))


def _text_digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:16]
