"""An algorithm chooses what to do on each screen, and turns the episodes into updates."""

from typing import Any

from coach.agent import Agent
from coach.algorithms.base import Algorithm
from coach.algorithms.collect import Collection
from coach.algorithms.custom import CustomAlgorithm, Toolkit
from coach.algorithms.dense import DenseProximalPolicy
from coach.algorithms.labels import LabelImitation, LabelTraining
from coach.algorithms.sft import Imitation
from coach.algorithms.ssma import SingleStateMultipleActions
from coach.algorithms.sssa import GroupRelative, ProximalPolicy
from coach.cluster.sharing import SharedRewards
from coach.objectives import leave_one_out
from coach.replay import Replay
from coach.schema import GRPO, PPO, SFT, SSMA, Collect, Custom, Filtered, GiGPO, Labels, Recipe, TwoChannels
from rollout.model.policy import Policy

__all__ = ["Toolkit", "leave_one_out"]


def build_algorithm(
    recipe: Recipe,
    agent: Agent,
    reference: Policy | None,
    prm: SharedRewards | None,
    replay: Replay,
    memory: dict[str, Any],
) -> Algorithm:
    """The actor is pulled towards `reference`. `memory` is the dict that checkpoints keep for a plug-in."""
    match recipe.algorithm:
        case SSMA():
            return SingleStateMultipleActions(recipe, recipe.algorithm, agent, reference, prm, replay)
        case PPO():
            return ProximalPolicy(recipe, recipe.algorithm, agent, reference, prm)
        case GRPO() | GiGPO():
            return GroupRelative(recipe, recipe.algorithm, agent, reference, prm)
        case TwoChannels():
            return DenseProximalPolicy(recipe, recipe.algorithm, agent, reference, prm)
        case Custom():
            return CustomAlgorithm(recipe, recipe.algorithm, agent, reference, prm, memory)
        case SFT():
            return Imitation(recipe, recipe.algorithm, agent)
        case Labels():
            return LabelTraining(recipe, recipe.algorithm, agent)
        case Filtered():
            return LabelImitation(recipe, recipe.algorithm, agent)
        case Collect():
            return Collection(recipe.algorithm, agent)
        case _:
            raise ValueError("it plays no episodes, and has a trainer of its own")
