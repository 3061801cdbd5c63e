"""Turns an iteration's episodes into the probes' evidence, and fits them. Shapes: S steps, D the width of a sketch."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from coach.agent.agent import Agent
from coach.agent.probes import Evidence
from coach.agent.reading import Reader
from critic.targets import realised_returns
from prm.hindsight import hindsight_labels
from rollout.types import Episode, Group, LabelledGroup, Metrics, steps_of


class Study:
    def __init__(self, agent: Agent, episodes: Sequence[Episode], groups: Sequence[Group], gamma: float | None) -> None:
        """`groups` are the steps' candidates. Without `gamma`, only the PRM learns."""
        assert agent.probes
        self.probes, self.episodes, self.gamma, steps = agent.probes, episodes, gamma, steps_of(episodes)
        self.screens = [Group(s.state, (s.chosen, *own.candidates)) for s, own in zip(steps, groups, strict=True)]
        _begin(agent, self.probes.reader, self.screens)

    def observe(self, rows: Sequence[int]) -> dict[int, Tensor]:
        """The part that reads prompts, so that it can be done while they are at hand. [2, D] by row."""
        return dict(zip(rows, self.probes.observe([self.screens[row] for row in rows]), strict=True))

    def finish(self, observed: Mapping[int, Tensor]) -> tuple[Metrics, Tensor]:
        """Takes what was observed of every step. Gives what `Probes.learn` does."""
        ran, screens = torch.stack([observed[row] for row in range(len(self.screens))]).unbind(dim=1)
        labels = torch.tensor([label for episode in self.episodes for label in hindsight_labels(episode)])
        returns = torch.full_like(labels, math.nan)
        if self.gamma is not None:
            valid = torch.tensor([group.candidates[0].action is not None for group in self.screens])
            returns[valid] = realised_returns(self.episodes, self.gamma)[valid]
        numbers = torch.repeat_interleave(torch.tensor([len(episode.steps) for episode in self.episodes]))
        return self.probes.learn(Evidence(ran, screens, returns, labels, numbers))


def start_from_labels(agent: Agent, episodes: Sequence[Sequence[LabelledGroup]]) -> None:
    """Gives the PRM evidence before the run has any. It is the first to be forgotten."""
    assert agent.probes
    reader, groups = agent.probes.reader, [group for episode in episodes for group in episode]
    _begin(agent, reader, groups)
    sketches = torch.cat(agent.sharing.spread(lambda rows: reader.sketches([groups[row] for row in rows]), groups))
    labels = torch.tensor([label for group in groups for label in group.labels])
    numbers = torch.repeat_interleave(torch.tensor([sum(len(group.labels) for group in own) for own in episodes]))
    agent.probes.learn(
        Evidence(sketches, torch.zeros_like(sketches), torch.full_like(labels, math.nan), labels, numbers)
    )


def _begin(agent: Agent, reader: Reader, groups: Sequence[Group]) -> None:
    reader.forget()
    if not reader.sketcher:
        reader.use_scale(agent.ranks.once(partial(reader.measure_scale, groups)))
