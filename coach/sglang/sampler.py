"""Candidates from SGLang servers, with the policy's latest weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from coach.ranks import Ranks
from coach.runs import Run
from coach.schema import Recipe
from rollout.model.policy import Policy
from rollout.types import Candidate, State


class SGLangSampler:
    version = 0

    def publish(self, policy: Policy) -> dict[str, float]:
        raise NotImplementedError

    def sample(self, states: Sequence[State], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]:
        raise NotImplementedError


def check_sglang(recipe: Recipe, model: str | None) -> None:
    """Starts no server. `model` is None when the starting model does not exist yet."""


@contextmanager
def open_sglang(recipe: Recipe, run: Run, policy: Policy, ranks: Ranks) -> Iterator[SGLangSampler]:
    yield SGLangSampler()
