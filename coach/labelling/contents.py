"""Digests of what labels are made with. They depend on what files hold, and never on where they are."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from coach.recipe.loading import load_recipe
from coach.storage.contents import code_digest, source_file
from coach.storage.runs import Run, find_checkpoint
from rollout.model.source import SHIPPED, UNTRAINED, base_digest, find_source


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
    """None for a built-in, and for a file that loading will refuse."""
    with suppress(OSError, SyntaxError, ValueError):
        return code_digest(file) if (file := source_file(name.rpartition(":")[0])) else None
    return None


def model_digest(name: str) -> str:
    """`name` is anything that `model.name` takes, except a recipe."""
    if name in UNTRAINED:
        return name
    if name not in SHIPPED and (found := find_checkpoint(Path(name))):
        return trained_digest(*found)
    source = find_source(name)
    places = dict.fromkeys(map(str, (source.base, source.processor, *source.saved.values())))
    return digest([path_digest(Path(place)) if os.path.isdir(place) else base_digest(place) for place in places])


def trained_digest(run: Run, checkpoint: Path) -> str:
    weights = (file for file in sorted(checkpoint.glob("*.safetensors")) if ".optimizer." not in file.name)
    return digest(model_digest(run.model(load_recipe(run.recipe_file))), list(map(file_digest, weights)))


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = _shown(folders)
        yield from filter(Path.is_file, (Path(parent, name) for name in _shown(names)))


def _shown(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(".") and name != "__pycache__"]
