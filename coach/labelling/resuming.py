"""Whether a label set may be added to: it is ours, and was made in the same way from the same content."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from coach.labelling.contents import digest, file_digest
from coach.labelling.settings import recorded
from coach.labelling.sources import LabelSource
from prm.labels import INDEX, MANIFEST, SCREENS, LabelSet
from rollout.errors import InputError

LOCK_FILE = ".labelling"


@dataclass(frozen=True)
class Method:
    """How labels are made."""

    flags: Mapping[str, Any]
    settings: Mapping[str, Any] = field(default_factory=dict)  # as the recipe has them
    inputs: Mapping[str, str] = field(default_factory=dict)  # digests of plug-ins, weights and other files

    @property
    def origin(self) -> dict[str, Any]:
        return {**self.flags, "settings": recorded(self.settings), "inputs": dict(self.inputs)}


class LabellingProgress:
    """A digest of the episodes that have been read from each source. A run may since have stored more."""

    def __init__(self, source: LabelSource) -> None:
        self.source, self.digests = source, dict[Path, str]()

    def __iter__(self) -> Iterator[Any]:
        for path, episode in self.source.read():
            self.digests[path] = digest(self.digests.get(path), self.source.content(episode))
            yield episode

    def changed(self, before: Sequence[str]) -> list[Path]:
        now = list(self.digests.items())
        changed = [path for number, (path, own) in enumerate(now) if [own] != before[number : number + 1]]
        return changed[:1] or (list(self.source.paths[-1:]) if len(now) != len(before) else [])


def check_folder(folder: Path) -> None:
    """Refuses one that holds anything but a label set, or what a kill left of its very start."""
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    if MANIFEST in names:
        LabelSet(folder)
        return
    if LOCK_FILE in names:
        names -= {LOCK_FILE, f".{MANIFEST}.partial"} | {name for name in (INDEX, SCREENS) if _is_empty(folder / name)}
    if names:
        raise InputError(f"--out {folder}: holds files that are not a label set. Choose a new or empty folder.")


def changes(before: Mapping[str, Any], method: Method) -> tuple[list[str], list[str]]:
    """The flags and settings that differ from a stored origin's, and then the inputs."""
    now, settings = method.origin, before.get("settings", {})
    if "inputs" not in before:  # an earlier release wrote it, with fewer settings and no digests
        settings = recorded(settings)
        settings = {key: settings.get(key, v) for key, v in now["settings"].items() if ".args." not in key} | {
            key: value for key, value in settings.items() if ".args." in key
        }
    named = () if "inputs" not in before else ("PRM", "policy")  # a run may be renamed
    flags = [key for key, value in method.flags.items() if before.get(key) != value and key not in named]
    inputs = _different(before.get("inputs", method.inputs), method.inputs)
    return flags + _different(settings, now["settings"]), inputs


def skip_done(labels: LabelSet, progress: LabellingProgress, episodes: Iterator[Any]) -> None:
    """Reads past the episodes that have been labelled, and refuses if they have changed."""
    manifest, paths = labels.manifest, progress.source.paths
    done = islice(episodes, manifest["read"])
    if "content" in manifest:
        for _ in done:
            pass
        changed = progress.changed(manifest["content"])
    elif "rows" in manifest["origin"] and manifest["origin"]["rows"] != list(map(file_digest, paths)):
        changed = list(paths)
    else:
        changed = [] if _has_screens_of(labels, progress.source, done) else list(paths)
    if changed:
        raise InputError(
            f"--out {labels.folder}: was labelled from other episodes or screenshots than those now in "
            f"{', '.join(map(str, changed))}. Restore them, or choose another folder."
        )


def _has_screens_of(labels: LabelSet, source: LabelSource, episodes: Iterator[Any]) -> bool:
    """For a set without digests. It lacks the episodes that got no label."""
    stored = ([step.state.screen for step in each.steps] for _, each in labels.scan())
    wanted, count = next(stored, None), 0
    for episode in episodes:
        count += 1
        if source.screens(episode) == wanted:
            wanted = next(stored, None)
    return wanted is None and count == labels.manifest["read"]


def _different(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def _is_empty(path: Path) -> bool:
    return not os.listdir(path) if path.is_dir() else path.is_file() and not path.stat().st_size
