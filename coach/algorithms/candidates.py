"""Gathers the screens and candidates that an iteration of SSMA learns from. None of it costs a device step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

from coach.agent.agent import Agent
from coach.algorithms.config import SSMAConfig
from critic.targets import return_range
from prm.scoring import RewardSource
from rollout.seeds import derive_seed
from rollout.store import EpisodeStore
from rollout.types import Episode, Group, Transition, steps_of, transitions_of


def fresh_groups(agent: Agent, groups: Sequence[Group], n: int, seed: int) -> list[Group]:
    """The same screens, each with n new candidates."""
    empty = [Group(group.state, ()) for group in groups]
    drawn = agent.draw(empty, n, [derive_seed(seed, row) for row in range(len(groups))])
    return [Group(group.state, candidates) for group, candidates in zip(groups, drawn, strict=True)]


def is_contested(group: Group) -> bool:
    return len({candidate.tokens for candidate in group.candidates}) > 1


@dataclass(frozen=True)
class Screens:
    moves: Sequence[Transition]  # what was executed on each
    groups: Sequence[Group]  # and its N candidates
    verdicts: Sequence[float]  # on each of those moves, if the PRM reviews them
    floor: float  # no return is lower
    episode_length: float  # the mean of recent ones

    def __add__(self, other: "Screens") -> "Screens":
        moves, groups = [*self.moves, *other.moves], [*self.groups, *other.groups]
        return replace(self, moves=moves, groups=groups, verdicts=[*self.verdicts, *other.verdicts])


class Experience:
    """An iteration's new episodes, and the recent ones that may be replayed."""

    def __init__(
        self,
        new: Sequence[Episode],
        recent: Sequence[Episode],
        config: SSMAConfig,
        agent: Agent,
        reviewer: RewardSource | None,
    ) -> None:
        self.new, self.recent, self.config, self.agent, self.reviewer = new, recent, config, agent, reviewer
        self.floor = return_range([*new, *recent], config.gamma)[0]
        self.episode_length = fmean(len(episode.steps) for episode in (*new, *recent))
        self.drawn = 0  # fresh candidates

    def played(self, seed: int) -> Screens:
        """Every step of the new episodes."""
        if self.config.resample:
            return self._fresh(transitions_of(self.new), seed)
        return self._screens(transitions_of(self.new), steps_of(self.new))

    def to_replay(self, trust: float, seed: int) -> list[Episode]:
        wanted = round(trust * self.config.most_replayed(len(self.new)))
        return Random(seed).sample(self.recent, min(wanted, len(self.recent)))

    def later_rounds(self, trust: float, seed: int) -> list[tuple[list[Episode], int]]:
        """For each, as many episodes as are new, from all that are known, and its seed."""
        count = round(trust * (self.config.most_rounds - 1))
        seeds = [derive_seed(seed, "round", number) for number in range(1, count + 1)]
        return [(Random(own).sample([*self.new, *self.recent], len(self.new)), own) for own in seeds]

    def again(self, episodes: Sequence[Episode], seed: int) -> Screens:
        """With fresh candidates. A screen whose rivals were all one reply would most likely give that one again."""
        skips, pairs = self.config.contested_only, zip(transitions_of(episodes), steps_of(episodes), strict=True)
        moves = [move for move, step in pairs if not skips or len(step.candidates) == 1 or is_contested(step)]
        return self._fresh(moves, seed + 1)

    def _fresh(self, moves: Sequence[Transition], seed: int) -> Screens:
        self.drawn += self.config.candidates * len(moves)
        screens = [Group(move.state, ()) for move in moves]
        return self._screens(moves, fresh_groups(self.agent, screens, self.config.candidates, seed))

    def _screens(self, moves: Sequence[Transition], groups: Sequence[Group]) -> Screens:
        verdicts = self.reviewer.review(moves) if self.reviewer else []
        return Screens(moves, groups, verdicts, self.floor, self.episode_length)


class Replay:
    """Holds the last `window` iterations. The store is its only state, so it needs no checkpoint."""

    def __init__(
        self,
        store: EpisodeStore,
        window: int,
        usable: Callable[[Episode], bool],
        rewarded: Callable[[Episode], Episode] = lambda stored: stored,
    ) -> None:
        self.store, self.window, self.usable, self.rewarded = store, window, usable, rewarded
        self._loaded: dict[int, Sequence[Episode]] = {}

    def recent(self, before: int) -> list[Episode]:
        """The usable episodes of the iterations before this one."""
        batches = range(max(1, before - self.window), before)
        self._loaded = {batch: self._loaded.get(batch) or self.store.read(batch) for batch in batches}
        return [
            self.rewarded(episode) for episodes in self._loaded.values() for episode in episodes if self.usable(episode)
        ]
