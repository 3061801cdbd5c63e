"""An algorithm chooses what to do on each screen, and turns the episodes into updates."""

from collections.abc import Sequence
from typing import Protocol

from coach.agent import Agent
from coach.algorithms.labels import LabelTraining
from coach.algorithms.sft import Imitation
from coach.algorithms.ssma import SingleStateMultipleActions
from coach.engine import Metrics
from coach.replay import Replay
from coach.schema import SFT, SSMA, Labels, Recipe
from prm import ProcessRewardModel
from rollout.pool import Turn
from rollout.types import Candidate, Episode


class Algorithm(Protocol):
    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        """Candidates for each waiting screen. The first is executed."""

    def update(self, episodes: Sequence[Episode], iteration: int) -> Metrics:
        """Learns from the iteration's episodes, none of which is faulted."""


def build_algorithm(recipe: Recipe, agent: Agent, prm: ProcessRewardModel | None, replay: Replay) -> Algorithm:
    match recipe.algorithm:
        case SSMA():
            return SingleStateMultipleActions(recipe, recipe.algorithm, agent, prm, replay)
        case SFT():
            return Imitation(recipe, recipe.algorithm, agent)
        case Labels():
            return LabelTraining(recipe, recipe.algorithm, agent)
