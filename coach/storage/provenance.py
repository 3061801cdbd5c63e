"""provenance.json: the code and the starting model that a run was trained with."""

import hashlib
import json
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from coach.storage.runs import Run
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading
from rollout.model.source import find_source

PROVENANCE_VERSION = 1
PROVENANCE_FILE = "provenance.json"

_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("coach", "critic", "prm", "rollout")
_LIBRARIES = ("torch", "transformers", "peft")
_BLOCK, _BLOCKS = 2**16, 256


def record_provenance(run: Run, model: str) -> None:
    """Adds an entry, unless nothing changed since the last. A hub model has a commit only once it is downloaded."""
    entry = {
        "package": _installed("android-coach"),
        "commit": _commit(),
        "source": _digest((_ROOT, file) for name in _PACKAGES for file in (_ROOT / name).rglob("[!.]*.py")),
        "libraries": {name: _installed(name) for name in _LIBRARIES},
        "model": describe_model(model),
    }
    entries = read_provenance(run)
    if entries[-1:] != [entry]:
        record = {"version": PROVENANCE_VERSION, "entries": [*entries, entry]}
        write_text(run.folder / PROVENANCE_FILE, json.dumps(record, indent=2) + "\n")


def read_provenance(run: Run) -> list[dict[str, Any]]:
    """The entries, oldest first. A run without the file has none."""
    path = run.folder / PROVENANCE_FILE
    if not path.exists():
        return []
    with reading(path, "Restore it from a copy, or delete it"):
        entries = read_versioned(path, PROVENANCE_VERSION)["entries"]
        return [entry | {"model": dict(entry["model"])} for entry in entries]


def describe_model(model: str) -> dict[str, Any]:
    source = find_source(model)
    base = Path(source.base)
    revision = _weights_digest(base) if base.is_dir() else _hub_commit(source.base)
    parts = {role: _weights_digest(folder) for role, folder in sorted(source.saved.items())}
    return {"revision": revision, "parts": parts, "critic": "critic" in source.saved}


def _weights_digest(folder: Path) -> str:
    return _digest((folder, file) for file in folder.glob("*.safetensors"))


def _digest(files: Iterable[tuple[Path, Path]]) -> str:
    """Of (root, file) pairs. Training changes whole tensors, so 16 MB spread over a large file stand for it."""
    digest = hashlib.sha256()
    for root, path in sorted(files):
        size = path.stat().st_size
        digest.update(f"{path.relative_to(root).as_posix()} {size}\n".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(_BLOCK, size // _BLOCKS)):
                file.seek(offset)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]


def _hub_commit(name: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache  # slow to import, and only hub models need it

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # not a hub name, which loading reports
        return None
    return Path(config).parent.name if isinstance(config, str) else None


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
