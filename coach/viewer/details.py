"""An episode joined with its scores, as the page draws it."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from coach.algorithms.scores import Scored, StepScores
from coach.viewer.rows import verdict
from rollout.actions import action_to_json
from rollout.types import Episode, Step

MAX_INFO = 10_000  # characters shown

_URL = re.compile(r"""(://)(?:[^\s/"']*@)?([^\s?"']*)(?:\?[^\s"']*)?""")


def describe_episode(
    episode: Episode, scores: Sequence[StepScores], reviews: Sequence[float | None] = ()
) -> dict[str, Any]:
    outcome, scored, reviewed = episode.outcome, iter(scores), iter(reviews)
    return {
        "task": episode.task.template,
        "seed": str(episode.task.seed),  # JavaScript would round a large one
        "device": _without_credentials(episode.device),
        "end": episode.end,
        "outcome": verdict(outcome, episode.end),
        "score": _finite(outcome.score) if outcome else None,
        "side_effects": outcome.side_effects if outcome else (),
        "solved_at_reset": bool(outcome and outcome.solved_at_reset),
        "fault": episode.fault and _without_credentials(episode.fault),
        "refusals": episode.refusals,
        "info": _text(episode.info),
        "steps": [_step(step, next(scored, []), next(reviewed, None)) for step in episode.steps],
    }


def _step(step: Step, scores: StepScores, review: float | None) -> dict[str, Any]:
    """The scored candidates, best first, and then those of the episode's own that the update did not score."""
    if all(number is None for scored in scores for number in (scored.q, scored.prm, scored.advantage)):
        scores = []  # the update passed over this screen
    played = Counter(candidate.text for candidate in step.candidates)
    drawn = Counter({scored.text: scored.count for scored in scores})
    actions = {candidate.text: candidate.action for candidate in step.candidates}
    unscored = [Scored(text, actions[text], n, None, None, None) for text, n in played.most_common() if not drawn[text]]
    return {
        "instruction": step.state.instruction,
        "screen": step.state.screen.digest,
        "size": step.state.screen.size,
        "reward": step.reward,
        "review": review,
        "info": _text(step.info),
        "redrawn": bool(scores) and drawn != played,
        "candidates": [
            *(_candidate(scored, step, drawn.total(), True) for scored in sorted(scores, key=_rank)),
            *(_candidate(scored, step, played.total(), False) for scored in unscored),
        ],
    }


def _candidate(candidate: Scored, step: Step, draws: int, scored: bool) -> dict[str, Any]:
    ran = candidate.text == step.chosen.text
    action = (ran and step.chosen.grounded) or candidate.action
    return {
        "text": candidate.text,
        "action": action and action_to_json(action),
        "count": candidate.count,
        "draws": draws,
        "scored": scored,
        "ran": ran,
        "q": _finite(candidate.q),
        "prm": _finite(candidate.prm),
        "advantage": _finite(candidate.advantage),
    }


def _without_credentials(text: str) -> str:
    """An error may quote an address, with its user part and its query."""
    return _URL.sub(r"\1\2", text)


def _text(info: Mapping[str, Any]) -> str:
    text = json.dumps(info, ensure_ascii=False) if info else ""
    return text if len(text) <= MAX_INFO else f"{text[:MAX_INFO]}…"


def _rank(scored: Scored) -> tuple[float, int]:
    return math.inf if scored.advantage is None else -scored.advantage, -scored.count


def _finite(number: float | None) -> float | None:
    """A browser's JSON has no NaN."""
    return number if number is not None and math.isfinite(number) else None
