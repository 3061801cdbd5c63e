"""Digests of what labels are made with. They depend on what files hold, and never on where they are."""

import hashlib
import importlib.util
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from coach.recipe.loading import load_recipe
from coach.storage.runs import Run, find_checkpoint
from rollout.model.source import SHIPPED, UNTRAINED, find_source


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def path_digest(path: Path) -> str:
    if path.is_file():
        return file_digest(path)
    return digest([(file.relative_to(path).as_posix(), file_digest(file)) for file in sorted(_files(path))])


def plugin_digest(name: str) -> str | None:
    """Of its source file. None for a built-in."""
    source: str | None = name.rpartition(":")[0]
    if source and not source.endswith(".py"):
        try:
            source = spec.origin if (spec := importlib.util.find_spec(source)) else None
        except (ImportError, ValueError):
            return None
    return file_digest(Path(source)) if source and os.path.isfile(source) else None


def model_digest(name: str) -> str:
    """`name` is anything that `model.name` takes, except a recipe."""
    if name in UNTRAINED:
        return name
    if name not in SHIPPED and (found := find_checkpoint(Path(name))):
        return trained_digest(*found)
    source = find_source(name)
    places = dict.fromkeys(map(str, (source.base, source.processor, *source.saved.values())))
    return digest([path_digest(Path(place)) if os.path.isdir(place) else _revision(place) for place in places])


def trained_digest(run: Run, checkpoint: Path) -> str:
    weights = (file for file in sorted(checkpoint.glob("*.safetensors")) if ".optimizer." not in file.name)
    return digest(model_digest(run.model(load_recipe(run.recipe_file))), list(map(file_digest, weights)))


def _revision(name: str) -> tuple[str, str]:
    """A Hugging Face model's commit names its folder in the cache."""
    from transformers.utils import cached_file

    with suppress(OSError, ValueError):
        return name, Path(cached_file(name, "config.json", local_files_only=True) or "").parent.name
    return name, ""


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = _shown(folders)
        yield from filter(Path.is_file, (Path(parent, name) for name in _shown(names)))


def _shown(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(".") and name != "__pycache__"]
