"""Plays episodes for labelling, and learns nothing."""

from collections.abc import Sequence

from coach.agent import Agent
from coach.algorithms.base import Update
from coach.schema import Collect
from rollout.pool import Turn
from rollout.types import Candidate, Episode


class Collection:
    def __init__(self, options: Collect, agent: Agent) -> None:
        self.n, self.agent = options.candidates, agent

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return self.agent.sampler.sample([turn.state for turn in turns], self.n, [turn.seed for turn in turns])

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        return Update({})
