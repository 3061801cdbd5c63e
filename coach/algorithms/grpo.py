"""GRPO and GiGPO: an episode is compared with the others of its task. Shapes: E episodes, S steps of them all."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from coach.algorithms.base import Update
from coach.algorithms.config import GiGPOConfig, GRPOConfig
from coach.algorithms.objectives import group_relative
from coach.algorithms.sssa import SSSA
from critic.targets import realised_returns, total_returns
from rollout.types import Episode


class GRPO(SSSA[GRPOConfig]):
    def learn(self, episodes: Sequence[Episode], iteration: int) -> Update:
        by_episode = self.episode_advantages(episodes)
        metrics = {"actor/tied_episodes": float((by_episode.abs() < 1e-6).float().mean())}
        advantages = self.step_advantages(episodes, by_episode)
        return self.improve(episodes, advantages, self.config.prm_weight, metrics, self.seed(iteration))

    def episode_advantages(self, episodes: Sequence[Episode]) -> Tensor:
        """Each episode's return, standardised among those of its task. -> [E]."""
        return group_relative(total_returns(episodes), group_numbers([episode.task for episode in episodes])).float()

    def step_advantages(self, episodes: Sequence[Episode], by_episode: Tensor) -> Tensor:
        """Every step gets its episode's. [E] -> [S]."""
        return by_episode.repeat_interleave(torch.tensor([len(episode.steps) for episode in episodes]))


class GiGPO(GRPO):
    config: GiGPOConfig

    def step_advantages(self, episodes: Sequence[Episode], by_episode: Tensor) -> Tensor:
        by_screen = among_equal_screens(episodes, self.config.gamma)
        return super().step_advantages(episodes, by_episode) + self.config.step_weight * by_screen


def among_equal_screens(episodes: Sequence[Episode], gamma: float) -> Tensor:
    """Each step's return, standardised among the steps of its task that saw the same pixels."""
    anchors = [(episode.task, step.state.screen) for episode in episodes for step in episode.steps]
    return group_relative(realised_returns(episodes, gamma).double(), group_numbers(anchors)).float()


def group_numbers(keys: Sequence[Hashable]) -> Tensor:
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])
