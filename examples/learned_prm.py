"""A PRM that learns from a label set with a model of its own: logistic regression on pairs of words. Try it with:

python -m coach.check_prm labels/phone prm.name=examples/learned_prm.py:WordPairs prm.args.labels=labels/phone
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from prm import read_labels
from rollout import Candidate, State


class WordPairs:
    """It never looks at the screen, so it is a floor for any PRM that does."""

    def __init__(self, labels: str, epochs: int = 5, rate: float = 0.05) -> None:
        self.weights: dict[tuple[str, str], float] = defaultdict(float)
        for _ in range(epochs):
            for step in (step for episode in read_labels(labels, "train") for step in episode.steps):
                for label in step.labels:
                    pairs = word_pairs(step.state, label.candidate)
                    error = label.value - self.predict(pairs)
                    for pair in pairs:
                        self.weights[pair] += rate * error

    def predict(self, pairs: Sequence[tuple[str, str]]) -> float:
        return (1 + math.tanh(sum(self.weights.get(pair, 0) for pair in pairs) / 2)) / 2

    def score(self, state: State, candidates: Sequence[Candidate]) -> list[float]:
        return [self.predict(word_pairs(state, candidate)) for candidate in candidates]


def word_pairs(state: State, candidate: Candidate) -> list[tuple[str, str]]:
    """Each word of the task and of the last reply, with each word of the candidate."""
    context = [*words(state.instruction), *(f"after {w}" for last in state.history[-1:] for w in words(last.text))]
    return [(one, other) for one in context for other in words(candidate.text)]


def words(text: str) -> list[str]:
    return re.findall(r"\b[a-z]+\b", text.lower())
