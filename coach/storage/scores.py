"""scores.json: candidates' scores. Episodes never change, so these are stored beside them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from coach.algorithms.scores import Scored, StepScores, rounded
from rollout.actions import action_from_json, action_to_json
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading
from rollout.store import EpisodeStore

SCORES_VERSION = 1
SCORES_FILE = "scores.json"
_NUMBERS = TypeAdapter(tuple[int, float | None, float | None, float | None])


def write_scores(
    store: EpisodeStore,
    batch: int,
    scores: Mapping[int, Sequence[StepScores]],
    reviews: Mapping[int, Sequence[float]] | None = None,
) -> None:
    """Both are by the episode's line in its batch, from 0. `reviews` has the PRM's verdict on each step, or NaN."""
    episodes = {line: [list(map(_to_json, step)) for step in steps] for line, steps in scores.items()}
    record = {"version": SCORES_VERSION, "episodes": episodes}
    if reviews:
        record["reviews"] = {line: list(map(rounded, verdicts)) for line, verdicts in reviews.items()}
    write_text(store.beside(batch, SCORES_FILE), json.dumps(record))


def read_scores(store: EpisodeStore, batch: int) -> tuple[dict[int, list[StepScores]], dict[int, list[float | None]]]:
    """The scores and the reviews. Both are empty for an iteration that scored nothing, such as a warm-up."""
    if not (path := store.beside(batch, SCORES_FILE)).exists():
        return {}, {}
    with reading(path):
        record = read_versioned(path, SCORES_VERSION)
        scores = {int(line): [list(map(_from_json, x)) for x in steps] for line, steps in record["episodes"].items()}
        reviews = record.get("reviews", {}).items()
        return scores, {int(line): [None if v is None else rounded(v) for v in own] for line, own in reviews}


def _to_json(scored: Scored) -> dict[str, Any]:
    return vars(scored) | {"action": scored.action and action_to_json(scored.action)}


def _from_json(record: dict[str, Any]) -> Scored:
    count, *numbers = _NUMBERS.validate_python(
        tuple(record[key] for key in ("count", "q", "prm", "advantage")), strict=True
    )
    return Scored(record["text"], record["action"] and action_from_json(record["action"]), count, *numbers)
