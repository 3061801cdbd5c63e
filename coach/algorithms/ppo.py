"""PPO, and PPO on a dense and a terminal channel of reward. Shapes: S steps of all episodes."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from coach.algorithms.base import Update, prm_metrics
from coach.algorithms.config import DensePPOConfig, PPOConfig
from coach.algorithms.objectives import centre
from coach.algorithms.sssa import SSSA
from critic.neighbours import Neighbourhood, beside
from critic.targets import two_channel_advantages
from critic.update import CHANNELS
from rollout.types import Episode, Group, Step, steps_of


class PPO(SSSA[PPOConfig]):
    def learn(self, episodes: Sequence[Episode], iteration: int) -> Update:
        seed = self.seed(iteration)
        metrics, advantages = self.critic.fit_values(episodes, self.config.gamma, self.config.trace, seed)
        if self.warms_up(iteration):
            return Update(metrics)
        return self.improve(episodes, centre(advantages), self.config.prm_weight, metrics, seed)


class DensePPO(SSSA[DensePPOConfig]):
    """With a neighbour for its critic, this is GiGPPO."""

    def learn(self, episodes: Sequence[Episode], iteration: int) -> Update:
        config, steps, seed = self.config, steps_of(episodes), self.seed(iteration)
        verdicts, stake = self._verdicts(steps), config.approved - config.rejected  # [S]
        dense = config.rejected + stake * verdicts if self.prm else torch.zeros_like(verdicts)
        screens, metrics = [Group(step.state, CHANNELS) for step in steps], prm_metrics(verdicts) if self.prm else {}
        if self.neighbourhood:
            realised = two_channel_advantages(episodes, dense, torch.zeros(len(steps), 2), config.dense_gamma, lam=1)
            neighbours, found = self.neighbourhood.find(episodes, screens, realised)
            screens, metrics = beside(screens, neighbours), metrics | found
        values = torch.stack(self.critic.score(screens))  # [S, 2]

        advantages = two_channel_advantages(episodes, dense, values, config.dense_gamma, config.trace)  # [S, 2]
        targets = (values + advantages).masked_fill(dense.isnan()[:, None], math.nan)
        metrics |= self.critic.fit(screens, targets, values, seed)
        if self.warms_up(iteration):
            return Update(metrics)
        advantages = self.add_reviews(episodes, centre(advantages.sum(dim=1)), stake)
        return self.step_actor(steps, advantages, verdicts, metrics, seed)

    @cached_property
    def neighbourhood(self) -> Neighbourhood | None:
        return Neighbourhood(self.critic.embed) if self.config.needs.neighbours else None

    def _verdicts(self, steps: Sequence[Step]) -> Tensor:
        """The PRM's reward for each executed action: 0 if it wasted the step, and NaN if the PRM failed."""
        if not self.prm:  # it only reviews
            return torch.full((len(steps),), math.nan)
        verdicts = torch.tensor(self.prm.score(steps))[:, 0]
        return verdicts.masked_fill(torch.tensor([step.chosen.device_action is None for step in steps]), 0)
