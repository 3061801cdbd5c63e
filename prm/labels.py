"""A label set: a folder of episodes whose candidates are labelled, and their screenshots."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rollout.actions import action_from_json, action_to_json
from rollout.elements import elements_from_json, elements_to_json
from rollout.errors import InputError
from rollout.io.files import replacing, write_text
from rollout.io.paths import typed_path
from rollout.io.versions import read_versioned, reading
from rollout.seeds import chance
from rollout.types import Candidate, Screen, State, Step, next_state

LABELS_VERSION = 2  # version 1 lacks elements
MANIFEST, INDEX, SCREENS = "manifest.json", "labels.jsonl", "screens"
SPLITS = ("train", "validation", "test")
_KINDS = {"origin": dict, "counts": dict, "sources": dict, "read": int, "lines": int, "bytes": int, "finished": bool}
HELD_OUT = 0.1  # of tasks, for validation and for the test
GOOD = 0.5  # a label or a reward from here up approves the action


@dataclass(frozen=True)
class Label:
    candidate: Candidate
    value: float  # from 0, a bad action, to 1
    source: str


@dataclass(frozen=True)
class LabelledStep:
    state: State
    chosen: Candidate  # what was executed, which later steps have in their history
    labels: tuple[Label, ...]  # may be none

    @classmethod
    def of(cls, step: Step, values: Mapping[Candidate, float], source: str) -> "LabelledStep":
        return cls(step.state, step.chosen, tuple(Label(c, value, source) for c, value in values.items()))


@dataclass(frozen=True)
class LabelledEpisode:
    name: str
    task: str  # the instance, by which it is split
    template: str  # empty if there is none
    steps: tuple[LabelledStep, ...]
    split: str = ""


def read_labels(folder: str | Path, split: str | None = None) -> Iterator[LabelledEpisode]:
    """One episode at a time, from one split or from all."""
    return (episode for _, episode in LabelSet(typed_path(folder)).scan() if split in (None, episode.split))


class LabelSet:
    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            if inside := next(folder.glob(f"*/{MANIFEST}"), None):
                raise InputError(f"{folder}: is not a label set. Did you mean {inside.parent}?")
            cause = "is not a label set" if folder.exists() else "does not exist, so it is not a label set"
            raise InputError(f"{folder}: {cause}. Make one with: python -m coach.label SOURCE --out DIR")
        self.folder, self.manifest = folder, read_versioned(folder / MANIFEST, LABELS_VERSION)
        if not all(isinstance(self.manifest.get(key), kind) for key, kind in _KINDS.items()):
            raise InputError(f"{folder}: is not a label set, since its {MANIFEST} is not ours. Name another folder.")

    def count(self, split: str, what: str = "labels") -> int:
        """Of "episodes", "labels" or "good" labels."""
        return self.manifest["counts"].get(f"{split}/{what}", 0)

    def scan(self) -> Iterator[tuple[int, LabelledEpisode]]:
        """Each episode, and the offset at which `fetch` finds it. Lines past the manifest's count are half-written."""
        offset, number, lines = 0, 0, self.manifest["lines"]
        with reading(self.folder / INDEX):
            file = (self.folder / INDEX).open("rb")
        with file:
            for number, line in zip(range(1, lines + 1), file, strict=False):
                yield offset, self._episode(line, f"{self.folder / INDEX}:{number}")
                offset += len(line)
        if number < lines:
            raise InputError(f"{self.folder / INDEX}: has {number} of its {lines} lines. Restore it, or label again.")

    def fetch(self, offset: int) -> LabelledEpisode:
        with (self.folder / INDEX).open("rb") as file:
            file.seek(offset)
            return self._episode(file.readline(), str(self.folder / INDEX))

    def _episode(self, line: bytes, place: str) -> LabelledEpisode:
        steps: list[LabelledStep] = []
        try:
            record = json.loads(line)
            for step in record["steps"]:
                screen = Screen(step["screen"], tuple(step["size"]), _screen_file(self.folder, step["screen"]))
                state = next_state(steps, step["instruction"], screen, elements_from_json(step.get("elements", ())))
                labels = [Label(_candidate(each), _share(each["label"]), each["source"]) for each in step["labels"]]
                steps.append(LabelledStep(state, _candidate(step["chosen"]), tuple(labels)))
            return LabelledEpisode(record["name"], record["task"], record["template"], tuple(steps), record["split"])
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{place}: is damaged: {error!r:.100}. Restore it, or label again.") from error


class LabelWriter:
    """Adds to a label set. After a kill, it holds what it held after the last `add`."""

    def __init__(self, folder: Path, origin: Mapping[str, Any]) -> None:
        """`origin` says how a new set's labels are made."""
        self.folder = folder
        self.manifest: dict[str, Any] = {"version": LABELS_VERSION, "origin": origin, "counts": {}, "sources": {}}
        self.manifest |= {"read": 0, "lines": 0, "bytes": 0, "finished": False}
        if (folder / MANIFEST).exists():
            self._check_unedited(before := LabelSet(folder).manifest)
            if before["lines"]:
                self.manifest = {key: before[key] for key in before if key != "last"} | {"version": LABELS_VERSION}

    def _check_unedited(self, manifest: Mapping[str, Any]) -> None:
        """`add` cuts off what the manifest does not count. That must be only what a kill left half written."""
        with reading(self.folder / INDEX), (self.folder / INDEX).open("rb") as file:
            size, more = sum(map(len, islice(file, manifest["lines"]))), file.read(1)
        if size != manifest["bytes"] or (more and manifest["finished"]):
            raise InputError(f"--out {self.folder}: its {INDEX} has been edited. Restore it, or choose another folder.")

    def add(self, episodes: Sequence[LabelledEpisode], left_out: int = 0, finished: bool = False) -> None:
        """Episodes with no label count as read, and are not stored."""
        manifest, kept = self.manifest, [e for e in episodes if any(step.labels for step in e.steps)]
        _store_screens(self.folder, kept)
        with (self.folder / INDEX).open("ab") as file:
            file.truncate(manifest["bytes"])
            manifest["bytes"] += file.write(_lines(kept).encode())
        counts = manifest["counts"] | {"left_out": manifest["counts"].get("left_out", 0) + left_out}
        manifest |= {"read": manifest["read"] + len(episodes), "lines": manifest["lines"] + len(kept)}
        manifest |= _counted(kept, counts, manifest["sources"]) | {"finished": finished}
        write_text(self.folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def rewrite_labels(folder: Path, origin: Mapping[str, Any], episodes: Sequence[LabelledEpisode]) -> None:
    """Replaces a set by the same episodes with other labels, and any more. A kill in between leaves it whole."""
    _store_screens(folder, episodes)
    write_text(folder / INDEX, lines := _lines(episodes))
    manifest = {"version": LABELS_VERSION, "origin": origin, **_counted(episodes, {}, {}), "read": len(episodes)}
    manifest |= {"lines": len(episodes), "bytes": len(lines), "finished": True}
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def _store_screens(folder: Path, episodes: Iterable[LabelledEpisode]) -> None:
    (folder / SCREENS).mkdir(exist_ok=True)
    for screen in {step.state.screen for episode in episodes for step in episode.steps}:
        if not (path := _screen_file(folder, screen.digest)).exists():
            with replacing(path) as partial:
                partial.write_bytes(screen.png())


def _lines(episodes: Iterable[LabelledEpisode]) -> str:
    return "".join(json.dumps(_to_json(episode)) + "\n" for episode in episodes)


def _counted(
    episodes: Iterable[LabelledEpisode], counts: Mapping[str, int], sources: Mapping[str, int]
) -> dict[str, Any]:
    """A manifest's counts and sources, with these episodes added."""
    by_split, by_source = Counter(counts), Counter(sources)
    for episode in episodes:
        labels = list(all_labels([episode]))
        own = {"episodes": bool(labels), "labels": len(labels), "good": sum(label.value >= GOOD for label in labels)}
        by_split.update({f"{episode.split}/{name}": int(number) for name, number in own.items()})
        by_source.update(label.source for label in labels)
    return {"counts": dict(by_split), "sources": dict(by_source)}


def choose_split(episode: LabelledEpisode, split_by: str) -> str:
    """By a hash, so a task has the same split in every label set."""
    if not episode.steps:
        return SPLITS[0]
    if split_by == "template" and not episode.template:
        raise InputError(f'--split-by template: {episode.name} has none. Add a "template" column, or split by task.')
    key = {"task": episode.task, "instruction": episode.steps[0].state.instruction, "template": episode.template}
    draw = chance("split", key[split_by])
    return "test" if draw < HELD_OUT else "validation" if draw < 2 * HELD_OUT else "train"


def all_labels(episodes: Iterable[LabelledEpisode]) -> Iterator[Label]:
    return (label for episode in episodes for step in episode.steps for label in step.labels)


def _screen_file(folder: Path, digest: str) -> Path:
    return folder / SCREENS / f"{int(digest, 16):032x}.png"  # a set may be a stranger's, so it names no paths


def _share(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"the label {value} is not from 0 to 1")
    return float(value)


def _candidate(record: Mapping[str, Any]) -> Candidate:
    return Candidate(record["text"], record["action"] and action_from_json(record["action"]))


def _to_json(episode: LabelledEpisode) -> dict[str, Any]:
    def reply(candidate: Candidate) -> dict[str, Any]:
        """Without its tokens, which only one model could read."""
        return {"text": candidate.text, "action": candidate.action and action_to_json(candidate.action)}

    steps = [
        {
            "instruction": step.state.instruction,
            "screen": step.state.screen.digest,
            "size": step.state.screen.size,
            **({"elements": elements_to_json(step.state.elements)} if step.state.elements else {}),
            "chosen": reply(step.chosen),
            "labels": [reply(each.candidate) | {"label": each.value, "source": each.source} for each in step.labels],
        }
        for step in episode.steps
    ]
    return vars(episode) | {"steps": steps}
