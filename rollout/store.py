"""Episodes on disk: one JSON Lines file per batch, and each distinct screenshot once as a PNG."""

import json
import re
import shutil
import threading
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, TypeAdapter

from rollout.actions import action_from_json, action_to_json
from rollout.elements import elements_from_json, elements_to_json
from rollout.io.files import replacing, write_text
from rollout.io.versions import check_version, reading
from rollout.types import Candidate, Episode, Outcome, Screen, State, Step, Task, next_state

EPISODE_VERSION = 2  # version 1 lacks elements, step rewards, info and the last screen
DIGEST = re.compile(r"[0-9a-f]{32}")

_OUTCOME = TypeAdapter(Outcome)
_REWARD, _INFO = TypeAdapter(FiniteFloat), TypeAdapter(dict[str, Any])
_WRITING = threading.Lock()  # episodes that end together may share a screenshot
_WRITER = f".{uuid.uuid4().hex[:8]}"  # and so may those of two ranks


class EpisodeStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def batches(self) -> list[int]:
        return [batch for batch in self.begun() if self.index(batch).is_file()]

    def begun(self) -> list[int]:
        """Whole batches, and those of which only some episodes have been kept."""
        return sorted({int(path.stem) for path in self.folder.glob("[0-9]*") if path.stem.isdigit()})

    def write(self, batch: int, episodes: Sequence[Episode]) -> None:
        self._write(self.index(batch), batch, episodes)

    def read(self, batch: int) -> list[Episode]:
        return self._read(self.index(batch), batch)

    def keep(self, batch: int, slot: int, episodes: Sequence[Episode]) -> list[Episode]:
        """Stores one task's tries before their batch is whole. They come back with their screenshots on disk."""
        path = self._screens(batch) / f"{slot}.jsonl"
        self._write(path, batch, episodes)
        return self._read(path, batch)

    def kept(self, batch: int) -> dict[int, list[Episode]]:
        return {int(path.stem): self._read(path, batch) for path in self._screens(batch).glob("[0-9]*.jsonl")}

    def seal(self, batch: int) -> None:
        """Drops what `keep` wrote, and what a kill left half written, once a checkpoint covers the batch."""
        for path in (*self._screens(batch).glob("[0-9]*.jsonl"), *self._screens(batch).glob(".*.partial")):
            path.unlink()

    def beside(self, batch: int, name: str) -> Path:
        """The place for notes on a batch. They are deleted with it."""
        return self._screens(batch) / name

    def size(self, batch: int) -> int:
        return sum(path.stat().st_size for path in (self.index(batch), *self._screens(batch).glob("*")))

    def delete(self, batch: int) -> None:
        self.index(batch).unlink(missing_ok=True)
        shutil.rmtree(self._screens(batch), ignore_errors=True)

    def index(self, batch: int) -> Path:
        return self.folder / f"{batch:06d}.jsonl"

    def _screens(self, batch: int) -> Path:
        return self.folder / f"{batch:06d}"

    def _write(self, path: Path, batch: int, episodes: Sequence[Episode]) -> None:
        self._screens(batch).mkdir(parents=True, exist_ok=True)
        with _WRITING:
            for screen in {state.screen for episode in episodes for state in _states(episode)}:
                if not (png := self._screens(batch) / f"{screen.digest}.png").exists():
                    with replacing(png, _WRITER) as partial:
                        partial.write_bytes(screen.png())
        write_text(path, "".join(json.dumps(_episode_to_json(episode)) + "\n" for episode in episodes))

    def _read(self, path: Path, batch: int) -> list[Episode]:
        episodes = []
        with reading(path):
            lines = path.read_bytes().splitlines()
        for number, line in enumerate(lines, 1):
            with reading(f"{path}:{number}"):
                episodes.append(self._episode(check_version(json.loads(line), EPISODE_VERSION, path), batch))
        return episodes

    def _episode(self, record: dict[str, Any], batch: int) -> Episode:
        steps: list[Step] = []
        for step in record["steps"]:
            state, candidates = self._state(step, batch, steps), tuple(map(_candidate, step["candidates"]))
            reward, info = _REWARD.validate_python(step.get("reward", 0)), _INFO.validate_python(step.get("info", {}))
            steps.append(Step(state, candidates, step["executed"], reward, info))
        outcome = record["outcome"] and _OUTCOME.validate_python(record["outcome"])
        return Episode(
            *(Task(**record["task"]), tuple(steps), record["end"], outcome, record["fault"]),
            *(tuple(record["refusals"]), record["device"], record["seconds"]),
            last_state=self._state(record["last"], batch, steps) if record.get("last") else None,
            info=_INFO.validate_python(record.get("info", {})),
            model_fault=bool(record.get("model_fault")),
        )

    def _state(self, record: dict[str, Any], batch: int, before: Sequence[Step]) -> State:
        if not DIGEST.fullmatch(record["screen"]):  # a run may be a stranger's, so it names no paths
            raise ValueError(f"{record['screen']!r:.40} names no screenshot")
        screen = Screen(record["screen"], tuple(record["size"]), self._screens(batch) / f"{record['screen']}.png")
        return next_state(before, record["instruction"], screen, elements_from_json(record.get("elements", ())))


def _states(episode: Episode) -> list[State]:
    return [step.state for step in episode.steps] + ([episode.last_state] if episode.last_state else [])


def _state_to_json(state: State) -> dict[str, Any]:
    record = {"instruction": state.instruction, "screen": state.screen.digest, "size": state.screen.size}
    return record | ({"elements": elements_to_json(state.elements)} if state.elements else {})


def _candidate(record: dict[str, Any]) -> Candidate:
    action, grounded = (record[key] and action_from_json(record[key]) for key in ("action", "grounded"))
    return Candidate(
        record["text"], action, tuple(record["tokens"]), tuple(record["log_probs"]), record["policy_version"], grounded
    )


def _candidate_to_json(candidate: Candidate) -> dict[str, Any]:
    actions = {"action": candidate.action, "grounded": candidate.grounded}
    return vars(candidate) | {key: action and action_to_json(action) for key, action in actions.items()}


def _episode_to_json(episode: Episode) -> dict[str, Any]:
    steps = [
        {
            **_state_to_json(step.state),
            "candidates": list(map(_candidate_to_json, step.candidates)),
            "executed": step.executed,
            "reward": step.reward,
            "info": step.info,
        }
        for step in episode.steps
    ]
    return {
        "version": EPISODE_VERSION,
        "task": asdict(episode.task),
        "end": episode.end,
        "outcome": episode.outcome and asdict(episode.outcome),
        "fault": episode.fault,
        "refusals": episode.refusals,
        "device": episode.device,
        "seconds": episode.seconds,
        "info": episode.info,
        **({"model_fault": True} if episode.model_fault else {}),
        "last": episode.last_state and _state_to_json(episode.last_state),
        "steps": steps,
    }
