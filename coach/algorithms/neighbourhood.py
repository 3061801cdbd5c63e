"""Shows the critic, beside each step, the most alike one from another episode of the same task."""

from collections.abc import Sequence

from torch import Tensor

from coach.agent import Agent
from coach.algorithms.returns import realised_returns
from coach.engine import Metrics
from critic.neighbours import BITS, Hashes, find_neighbours
from rollout.model.neighbour_head import Neighbour, WithNeighbour
from rollout.types import Episode, Group, steps_of


class Neighbourhood:
    def __init__(self, agent: Agent) -> None:
        self.agent, self.hash = agent, Hashes()

    def __call__(
        self, episodes: Sequence[Episode], shown: Sequence[Group], returns: Tensor
    ) -> tuple[list[Neighbour | None], Metrics]:
        """For each of the S steps, `shown` has K candidates to embed and `returns` is what they led to, [S, K]."""
        hashes = [[self.hash(step.state.screen) for step in episode.steps] for episode in episodes]
        rows, distances = find_neighbours([episode.task for episode in episodes], hashes)
        wanted = sorted(set(rows.tolist()) - {-1})
        with self.agent.stopwatch.phase("scoring"):
            embeddings = dict(zip(wanted, self.agent.embed("critic", [shown[row] for row in wanted]), strict=True))
        neighbours = [
            Neighbour(embeddings[row], returns[row], distance / BITS) if row >= 0 else None
            for row, distance in zip(rows.tolist(), distances.tolist(), strict=True)
        ]
        metrics = {"critic/with_neighbour": float((rows >= 0).mean())}
        return neighbours, metrics | (
            {"critic/neighbour_distance": float(distances[rows >= 0].mean())} if wanted else {}
        )


class Neighbours:
    """Of the steps of some episodes, by their returns. Without a neighbourhood, no step has one."""

    def __init__(self, neighbourhood: Neighbourhood | None, episodes: Sequence[Episode], gamma: float) -> None:
        self.metrics: Metrics = {}
        self._found: dict[int, Neighbour | None] = {}  # by id, so that equal steps of two episodes stay apart
        if neighbourhood:
            executed = [Group(step.state, (step.chosen,)) for step in steps_of(episodes)]
            found, self.metrics = neighbourhood(episodes, executed, realised_returns(episodes, gamma)[:, None])
            self._found = dict(zip(map(id, steps_of(episodes)), found, strict=True))

    def beside(self, groups: Sequence[Group], episodes: Sequence[Episode]) -> list[Group]:
        """There is one group for each step of the episodes."""
        return beside(groups, [self._found.get(id(step)) for step in steps_of(episodes)])


def beside(groups: Sequence[Group], neighbours: Sequence[Neighbour | None]) -> list[Group]:
    pairs = zip(groups, neighbours, strict=True)
    return [WithNeighbour(group.state, group.candidates, own) if own else group for group, own in pairs]


def neighbours_of(groups: Sequence[Group]) -> list[Neighbour | None]:
    return [group.neighbour if isinstance(group, WithNeighbour) else None for group in groups]
