"""An algorithm chooses what to do on each screen, and turns the episodes into updates."""

from coach.agent import Agent
from coach.algorithms.base import Algorithm
from coach.algorithms.labels import LabelImitation, LabelTraining
from coach.algorithms.sft import Imitation
from coach.algorithms.ssma import SingleStateMultipleActions
from coach.algorithms.sssa import GroupRelative, ProximalPolicy
from coach.replay import Replay
from coach.schema import GRPO, PPO, SFT, SSMA, Filtered, Labels, Recipe
from prm import ProcessRewardModel


def build_algorithm(recipe: Recipe, agent: Agent, prm: ProcessRewardModel | None, replay: Replay) -> Algorithm:
    match recipe.algorithm:
        case SSMA():
            return SingleStateMultipleActions(recipe, recipe.algorithm, agent, prm, replay)
        case PPO():
            return ProximalPolicy(recipe, recipe.algorithm, agent, prm)
        case GRPO():
            return GroupRelative(recipe, recipe.algorithm, agent, prm)
        case SFT():
            return Imitation(recipe, recipe.algorithm, agent)
        case Labels():
            return LabelTraining(recipe, recipe.algorithm, agent)
        case Filtered():
            return LabelImitation(recipe, recipe.algorithm, agent)
