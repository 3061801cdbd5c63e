"""Draws candidates for screens that have already been seen."""

import math
from collections.abc import Sequence

from coach.agent import Agent
from rollout.seeds import derive_seed
from rollout.types import Group


class Drawing:
    """With `settled`, N adapts: a screen whose first candidate was at least that likely gets no others."""

    def __init__(self, agent: Agent, n: int, settled: float | None) -> None:
        self.agent, self.n, self.settled = agent, n, settled
        self.count = 0  # of candidates sampled

    def afresh(self, groups: Sequence[Group], seed: int) -> list[Group]:
        empty = [Group(group.state, ()) for group in groups]
        return self.top_up(self._add(empty, 1 if self.settled else self.n, seed), seed)

    def top_up(self, groups: Sequence[Group], seed: int) -> list[Group]:
        """Every group comes back with N candidates. Those of a settled screen are copies, which cost nothing."""
        if not self.settled or self.n == 1:
            return list(groups)
        unsure = {
            row: group
            for row, group in enumerate(groups)
            if math.exp(sum(group.candidates[0].log_probs)) < self.settled
        }
        full = dict(zip(unsure, self._add(list(unsure.values()), self.n - 1, derive_seed(seed, "more")), strict=True))
        return [full.get(row) or Group(group.state, group.candidates * self.n) for row, group in enumerate(groups)]

    def _add(self, groups: Sequence[Group], n: int, seed: int) -> list[Group]:
        self.count += n * len(groups)
        seeds = [derive_seed(seed, row) for row in range(len(groups))]
        with self.agent.stopwatch.phase("sampling"):
            drawn = self.agent.draw(groups, n, seeds)
        return [Group(group.state, (*group.candidates, *more)) for group, more in zip(groups, drawn, strict=True)]
