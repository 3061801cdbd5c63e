"""Decides from the state alone whether a task is done, and what else was changed."""

import re
from collections.abc import Iterator
from typing import Any

from rollout.devices.phone.toolkit import Data
from rollout.types import Outcome


def judge(state: Data) -> Outcome:
    """A success meets every goal, fills in the answer sheet, changes nothing else, and says that it has finished."""
    job, harm = state["job"], side_effects(state)
    asked = bool(job["goals"] or job["question"])
    answered = not job["question"] or answer_sheet(state) == job["question"]["fields"]
    done = asked and answered and all(is_met(state, goal) for goal in job["goals"])
    return Outcome(float(done and state["finished"] and not harm and not state["must_ask"]), harm)


def is_met(state: Data, goal: Data) -> bool:
    value: Any = state["apps"][goal["app"]]
    for key in goal["path"]:
        value = value.get(key) if isinstance(value, dict) else None
    return value == goal["value"]


def answer_sheet(state: Data) -> dict[str, str] | None:
    """The answer split into the question's fields, or None unless it has exactly one value for each."""
    names = list(state["job"]["question"]["fields"])
    values = re.findall(r"\w+", state["answer"].lower())
    return dict(zip(names, values, strict=True)) if len(values) == len(names) else None


def side_effects(state: Data) -> tuple[str, ...]:
    """The paths that changed since the reset, though no goal covers them."""
    wanted = [(goal["app"], *goal["path"]) for goal in state["job"]["goals"]]
    changed = _differences(state["apps_at_start"], state["apps"], ())
    return tuple(sorted(".".join(path) for path in changed if not any(path[: len(w)] == w for w in wanted)))


def _differences(before: Any, after: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before.keys() | after.keys():
            yield from _differences(before.get(key), after.get(key), (*path, key))
    else:
        yield path
