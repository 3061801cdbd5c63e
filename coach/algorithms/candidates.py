"""Gathers the screens and candidates that an iteration of SSMA learns from. None of it costs a device step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from coach.agent.agent import Agent
from coach.algorithms.config import SSMAConfig
from critic.neighbours import Neighbour, Neighbourhood, beside
from critic.targets import realised_returns, return_range
from critic.update import executed
from rollout.seeds import derive_seed
from rollout.store import EpisodeStore
from rollout.types import Episode, Group, Metrics, steps_of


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
        drawn = self.agent.draw(groups, n, seeds)
        return [Group(group.state, (*group.candidates, *more)) for group, more in zip(groups, drawn, strict=True)]


@dataclass(frozen=True)
class Screens:
    episodes: Sequence[Episode]
    groups: Sequence[Group]  # N candidates for each of their steps
    span: tuple[float, float]  # no return is outside it


class Experience:
    """An iteration's new episodes, and the recent ones that may be replayed."""

    def __init__(
        self,
        new: Sequence[Episode],
        recent: Sequence[Episode],
        config: SSMAConfig,
        agent: Agent,
        neighbourhood: Neighbourhood | None,
    ) -> None:
        self.new, self.recent, self.known, self.config = new, recent, [*new, *recent], config
        self.draw, self.span = Drawing(agent, config.candidates, config.settled), return_range(self.known, config.gamma)
        self.metrics: Metrics = {}
        self._neighbours: dict[int, Neighbour | None] = {}  # by id, so that equal steps of two episodes stay apart
        if neighbourhood:
            steps, returns = steps_of(self.known), realised_returns(self.known, config.gamma)[:, None]
            found, self.metrics = neighbourhood.find(self.known, executed(self.known, steps), returns)
            self._neighbours = dict(zip(map(id, steps), found, strict=True))

    def first_round(self, seed: int) -> Screens:
        """The new episodes, and then the replayed ones with fresh candidates."""
        replayed = Random(seed).sample(self.recent, min(self.config.replay, len(self.recent)))
        new = (self.draw.afresh if self.config.resample else self.draw.top_up)(steps_of(self.new), seed)
        return self._screens([*self.new, *replayed], [*new, *self.draw.afresh(steps_of(replayed), seed + 1)])

    def later_round(self, seed: int) -> Screens:
        """As many episodes as are new, from all that are known, with fresh candidates."""
        episodes = Random(seed).sample(self.known, len(self.new))
        return self._screens(episodes, self.draw.afresh(steps_of(episodes), seed))

    def _screens(self, episodes: Sequence[Episode], groups: Sequence[Group]) -> Screens:
        neighbours = [self._neighbours.get(id(step)) for step in steps_of(episodes)]
        return Screens(episodes, beside(groups, neighbours), self.span)


class Replay:
    """Holds the last `window` iterations. The store is its only state, so it needs no checkpoint."""

    def __init__(self, store: EpisodeStore, window: int, usable: Callable[[Episode], bool]) -> None:
        self.store, self.window, self.usable = store, window, usable
        self._loaded: dict[int, Sequence[Episode]] = {}

    def recent(self, before: int) -> list[Episode]:
        """The usable episodes of the iterations before this one."""
        batches = range(max(1, before - self.window), before)
        self._loaded = {batch: self._loaded.get(batch) or self.store.read(batch) for batch in batches}
        return [episode for episodes in self._loaded.values() for episode in episodes if self.usable(episode)]
