"""What an update made of each candidate, for the viewer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rollout.actions import Action, Intent
from rollout.types import Candidate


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
        means = [rounded(fmean(column)) for column in columns]
        scored.append(Scored(text, copies[0].action, len(rows), *means))
    return scored


def rounded(number: float) -> float | None:
    return round(number, 4) if math.isfinite(number) else None
