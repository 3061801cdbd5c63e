"""Paths as users give them."""

import os
from pathlib import Path


def typed_path(path: str | Path) -> Path:
    """No shell expands the ~ of --out=~/run, or of a script's argument. Path.expanduser would raise on "~draft"."""
    return Path(os.path.expanduser(path))


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
