"""provenance.json: the code, the starting model and the other inputs that a run was trained with."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from coach.storage.contents import OUR_PACKAGES
from coach.storage.runs import Run
from rollout.io.digests import files_digest
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading
from rollout.model.source import find_source, hub_snapshot, weights_digest

PROVENANCE_VERSION = 1
PROVENANCE_FILE = "provenance.json"

_ROOT = Path(__file__).resolve().parents[2]
_LIBRARIES = ("torch", "transformers", "peft")


def record_provenance(run: Run, model: str | None, inputs: Mapping[str, str] | None = None) -> None:
    """Adds an entry, unless nothing changed since the last. A hub model has a commit only once it is downloaded."""
    entry = describe_code() | {"model": describe_model(model), "inputs": dict(inputs or {})}
    entries = read_provenance(run)
    same = entries and all(entries[-1].get(key) == value for key, value in entry.items())
    write_provenance(run, entries if same else [*entries, entry])


def write_provenance(run: Run, entries: Sequence[dict[str, Any]], stopped_by: Sequence[str] = ()) -> None:
    """`stopped_by` names the inputs whose error has just stopped the run."""
    record = {"version": PROVENANCE_VERSION, "entries": entries} | ({"stopped_by": stopped_by} if stopped_by else {})
    write_text(run.folder / PROVENANCE_FILE, json.dumps(record, indent=2) + "\n")


def read_provenance(run: Run) -> list[dict[str, Any]]:
    """The entries, oldest first. A run without the file has none."""
    path = run.folder / PROVENANCE_FILE
    if not path.exists():
        return []
    with reading(path, "Restore it from a copy, or delete it"):
        entries = read_versioned(path, PROVENANCE_VERSION)["entries"]
        return [entry | {"model": dict(entry["model"])} for entry in entries]


def stopped_by(run: Run) -> list[str]:
    return read_versioned(run.folder / PROVENANCE_FILE, PROVENANCE_VERSION).get("stopped_by", [])


def describe_code() -> dict[str, Any]:
    return {
        "package": _installed("android-coach"),
        "commit": _commit(),
        "source": files_digest((_ROOT, file) for name in OUR_PACKAGES for file in (_ROOT / name).rglob("[!.]*.py")),
        "libraries": {name: _installed(name) for name in _LIBRARIES},
    }


def describe_model(model: str | None) -> dict[str, Any]:
    if model is None:  # it is served
        return {"revision": None, "parts": {}, "critic": False}
    source = find_source(model)
    base = Path(source.base)
    revision = weights_digest(base) if base.is_dir() else getattr(hub_snapshot(source.base), "name", None)
    parts = {role: weights_digest(folder) for role, folder in sorted(source.saved.items())}
    return {"revision": revision, "parts": parts, "critic": "critic" in source.saved}


def _commit() -> str | None:
    if not (_ROOT / ".git").exists():  # git would search upwards, and find the user's own project
        return None
    try:
        answer = subprocess.run(["git", "rev-parse", "HEAD"], cwd=_ROOT, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return answer.stdout.strip() if answer.returncode == 0 else None


def _installed(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
