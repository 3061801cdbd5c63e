"""An episode's entry in the list, read without parsing its candidates, which are nearly all of its bytes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollout.io.versions import check_version
from rollout.store import EPISODE_VERSION
from rollout.types import Outcome

# A quote inside a JSON string is escaped, so no reply or instruction can imitate these.
_STEPS, _STEP_END = b', "steps": [{"instruction": ', b'], "executed": '
_SOME_INFO = b'"info": {"'  # which can, since a device chooses its keys
_HEAD = {"version", "task", "end", "outcome"}


@dataclass(frozen=True)
class EpisodeRow:
    iteration: int
    line: int  # in its iteration's file, from 0
    task: str
    outcome: str  # one of OUTCOMES
    instruction: str
    steps: int
    side_effects: int


def read_row(text: bytes, iteration: int, line: int, path: Path) -> EpisodeRow:
    record, instruction, steps = _skim(text) or _parse(text, path)
    check_version(record, EPISODE_VERSION, path)
    outcome = Outcome(record["outcome"]["score"], record["outcome"]["side_effects"]) if record["outcome"] else None
    side_effects = len(outcome.side_effects) if outcome else 0
    return EpisodeRow(
        iteration,
        line,
        str(record["task"]["template"]),
        verdict(outcome, record["end"]),
        instruction,
        steps,
        side_effects,
    )


def verdict(outcome: Outcome | None, end: str) -> str:
    if outcome is None:
        return "faulted" if end == "faulted" else "unjudged"
    return "success" if outcome.success else "failure"


def _skim(text: bytes) -> tuple[dict[str, Any], str, int] | None:
    """None unless the line is whole and laid out as EpisodeStore writes it."""
    head, _, steps = text.partition(_STEPS)
    instruction, found, _ = steps.partition(b', "screen": ')
    if not found or not text.rstrip().endswith(b"}]}") or _SOME_INFO in text:
        return None
    record, count = json.loads(head + b"}"), steps.count(_STEP_END)
    return (record, str(json.loads(instruction)), count) if count and record.keys() >= _HEAD else None


def _parse(text: bytes, path: Path) -> tuple[dict[str, Any], str, int]:
    record = check_version(json.loads(text), EPISODE_VERSION, path)
    return record, str(record["steps"][0]["instruction"]) if record["steps"] else "", len(record["steps"])
