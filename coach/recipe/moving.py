"""Finds the files that a run's recipe names, once its project has been renamed, moved or copied."""

import json
import os
from pathlib import Path

from rollout.io.files import write_text
from rollout.io.paths import find_moved
from rollout.io.versions import read_versioned, reading

PLACE_FILE = "place.json"
PLACE_VERSION = 1


def record_place(run: Path) -> None:
    """Where the run was when its recipe was written."""
    write_text(run / PLACE_FILE, json.dumps({"version": PLACE_VERSION, "folder": os.path.abspath(run)}) + "\n")


def follow(path: str, run: Path) -> str:
    """A file that came along with the run counts, even if the original is still there."""
    if (run / PLACE_FILE).is_file():
        with reading(run / PLACE_FILE, "Delete it"):
            old, new = Path(read_versioned(run / PLACE_FILE, PLACE_VERSION)["folder"]), Path(os.path.abspath(run))
        while old.name and old.name == new.name:
            old, new = old.parent, new.parent
        if Path(path).is_relative_to(old) and os.path.exists(moved := new / Path(path).relative_to(old)):
            return str(moved)
    return find_moved(path, run)
