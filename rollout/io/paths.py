"""Paths as users give them."""

import os
from pathlib import Path


def typed_path(path: str | Path) -> Path:
    """No shell expands the ~ of --out=~/run, or of a script's argument. Path.expanduser would raise on "~draft"."""
    return Path(os.path.expanduser(path))


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))


def find_moved(path: str, beside: Path) -> str:
    """Where a missing file is if it has moved with `beside`: the longest end of its path in a folder above."""
    if os.path.isabs(path) and not os.path.lexists(path):
        parts, above = Path(path).parts, Path(os.path.abspath(beside)).parents
        places = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)) for folder in above)
        return str(next(filter(os.path.exists, places), path))
    return path
