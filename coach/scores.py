"""What an update made of each candidate. Episodes never change, so this is stored beside them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rollout.actions import Action, Intent, action_from_json, action_to_json
from rollout.store import EpisodeStore, write_text
from rollout.types import Candidate
from rollout.versions import read_versioned, reading

SCORES_VERSION = 1
SCORES_FILE = "scores.json"


@dataclass(frozen=True)
class Scored:
    """A distinct candidate. A number is None where the algorithm has none, or the PRM failed."""

    text: str
    action: Action | Intent | None
    count: int  # how often it was drawn
    q: float | None
    prm: float | None
    advantage: float | None


StepScores = list[Scored]


def score_step(
    candidates: Sequence[Candidate], q: Sequence[float], rewards: Sequence[float], advantages: Sequence[float]
) -> StepScores:
    """Takes one number of each kind per candidate, with NaN for none. Copies of a reply get their mean."""
    alike: dict[str, list[tuple[Candidate, float, float, float]]] = {}
    for row in zip(candidates, q, rewards, advantages, strict=True):
        alike.setdefault(row[0].text, []).append(row)
    scored = []
    for text, rows in alike.items():
        copies, *columns = zip(*rows, strict=True)
        means = [_rounded(fmean(column)) for column in columns]
        scored.append(Scored(text, copies[0].action, len(rows), *means))
    return scored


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
        record["reviews"] = {line: list(map(_rounded, verdicts)) for line, verdicts in reviews.items()}
    write_text(store.beside(batch, SCORES_FILE), json.dumps(record))


def read_scores(store: EpisodeStore, batch: int) -> dict[int, list[StepScores]]:
    """Empty for an iteration that scored nothing, such as one in which the critic warmed up."""
    if not (path := store.beside(batch, SCORES_FILE)).exists():
        return {}
    with reading(path):
        episodes = read_versioned(path, SCORES_VERSION)["episodes"]
        return {int(line): [list(map(_from_json, step)) for step in steps] for line, steps in episodes.items()}


def read_reviews(store: EpisodeStore, batch: int) -> dict[int, list[float | None]]:
    if not (path := store.beside(batch, SCORES_FILE)).exists():
        return {}
    with reading(path):
        reviews = read_versioned(path, SCORES_VERSION).get("reviews", {})
        return {int(line): [None if v is None else _rounded(v) for v in own] for line, own in reviews.items()}


def _rounded(number: float) -> float | None:
    return round(number, 4) if math.isfinite(number) else None


def _to_json(scored: Scored) -> dict[str, Any]:
    return vars(scored) | {"action": scored.action and action_to_json(scored.action)}


def _from_json(record: dict[str, Any]) -> Scored:
    fields: dict[str, Any] = record | {"action": record["action"] and action_from_json(record["action"])}
    return Scored(**fields)
