"""PPO on two channels of reward, dense and terminal. With a neighbour for its critic, that is GiGPPO."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from coach.agent import Agent
from coach.algorithms.base import Update, prm_metrics
from coach.algorithms.neighbourhood import Neighbourhood, beside
from coach.algorithms.returns import step_rewards
from coach.algorithms.sssa import SingleAction
from coach.cluster.sharing import SharedRewards
from coach.objectives import centre
from coach.schema import Recipe, TwoChannels
from coach.updates import update_critic
from critic.dense import two_channel_gae
from rollout.model.policy import Policy
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Step, steps_of

# In an action's place, these ask the critic for the screen's terminal and dense value. They share its prompt.
_CHANNELS = (Candidate("", None), Candidate("step", None))


class DenseProximalPolicy(SingleAction):
    def __init__(
        self, recipe: Recipe, options: TwoChannels, agent: Agent, reference: Policy | None, prm: SharedRewards | None
    ) -> None:
        super().__init__(recipe, options, agent, reference, prm)
        self.options, self.critic = options, agent.scorers["critic"]
        self.neighbourhood = Neighbourhood(agent) if options.neighbours else None

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        steps, seed = steps_of(episodes), derive_seed(self.recipe.seed, iteration)
        verdicts, stake = self._verdicts(steps), self.options.approved - self.options.rejected  # [S]
        dense = self.options.rejected + stake * verdicts if self.prm else torch.zeros_like(verdicts)
        screens, metrics = [Group(step.state, _CHANNELS) for step in steps], prm_metrics(verdicts) if self.prm else {}
        if self.neighbourhood:
            realised = self._advantages(episodes, dense, torch.zeros(len(steps), 2), trace=1)
            neighbours, found = self.neighbourhood(episodes, screens, realised)
            screens, metrics = beside(screens, neighbours), metrics | found
        with self.timed("scoring"):
            values = torch.stack(self.agent.score("critic", screens))  # [S, 2]
        advantages = self._advantages(episodes, dense, values, self.options.trace)  # [S, 2]

        targets = (values + advantages).masked_fill(dense.isnan()[:, None], math.nan)
        learner, clip = self.agent.learners["critic"], self.recipe.critic.value_clip
        metrics |= update_critic(learner, self.critic, screens, targets, values, clip, seed)
        if iteration <= self.recipe.critic.warmup:
            return Update(metrics)
        advantages = self._add_reviews(episodes, centre(advantages.sum(dim=1)), stake)
        return self._step_actor(steps, advantages, verdicts, metrics, seed)

    def _verdicts(self, steps: Sequence[Step]) -> Tensor:
        """The PRM's reward for each executed action: 0 if it wasted the step, and NaN if the PRM failed."""
        if not self.prm:  # it only reviews
            return torch.full((len(steps),), math.nan)
        with self.timed("scoring"):
            verdicts = torch.tensor(self.prm.score(steps))[:, 0]
        return verdicts.masked_fill(torch.tensor([step.chosen.device_action is None for step in steps]), 0)

    def _advantages(self, episodes: Sequence[Episode], dense: Tensor, values: Tensor, trace: float) -> Tensor:
        lengths = [len(episode.steps) for episode in episodes]
        rows = zip(episodes, dense.split(lengths), values.split(lengths), step_rewards(episodes), strict=True)
        return torch.cat(
            [
                two_channel_gae(judged, terminal_reward(episode), own, self.options.dense_gamma, trace, paid)
                for episode, judged, own, paid in rows
            ]
        )


def terminal_reward(episode: Episode) -> float:
    """A judge's verdict earns what the recipe maps it to. A device's partial score earns nothing."""
    return episode.outcome.score if episode.outcome and episode.outcome.verdict else float(episode.success)
