"""What every algorithm is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from coach.agent.agent import Agent
from coach.algorithms.actor import update_actor
from coach.algorithms.candidates import Replay
from coach.algorithms.frozen import FrozenRoles
from coach.algorithms.registry import algorithm_kind, locate_algorithm
from coach.algorithms.rehearsing import to_rehearse
from coach.algorithms.scores import StepScores
from coach.algorithms.studying import Study
from coach.config.schema import AlgorithmConfig, Recipe
from coach.datasets.examples import Example
from critic.update import Critic
from prm.scoring import RewardSource
from rollout.model.policy import Policy
from rollout.plugins import find_plugin
from rollout.pool import Turn
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Metrics, steps_of

Config = TypeVar("Config", bound=AlgorithmConfig)
T = TypeVar("T")

ENOUGH = 0.1  # nats. Imitating a step further would make the policy too sure to explore similar tasks


@dataclass(frozen=True)
class Update:
    metrics: Metrics
    scores: Sequence[StepScores] = ()  # for each step of the episodes, in order, if candidates were scored
    fresh_candidates: int = 0  # how many were sampled outside collection


@dataclass
class Algorithm(Generic[Config]):
    """Subclasses write `update`. This one plays episodes and learns nothing."""

    config: Config
    recipe: Recipe
    agent: Agent
    reference: Policy | None = None  # the starting policy, for the KL penalty and the audit
    rewards: RewardSource | None = None
    replay: Replay | None = None
    memory: dict[str, Any] = field(default_factory=dict)  # checkpoints keep it
    shown: Sequence[Example] = ()  # demonstrated steps
    kept: Sequence[Example] = ()  # of earlier runs. With either, online RL also rehearses its own successes

    @classmethod
    def check(cls, config: Config) -> None:
        """Raises InputError, before anything is written, if it could not run."""

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        """Candidates for each waiting screen. The first is executed."""
        return self.sample(turns, self.config.needs.candidates)

    def update(self, batch: Any, iteration: int) -> Update:
        """Learns from the iteration's episodes, none of which is faulted, or from the offline data that it needs."""
        return Update({})

    def imitate(self, episodes: Sequence[Episode], iteration: int) -> Metrics:
        """It follows the update, whose candidates must be the policy's latest. Steps that are known add no gradient."""
        if not (self.shown or self.kept) or self.warms_up(iteration):
            return {}
        seed, played = derive_seed(self.seed(iteration), "imitate"), len(steps_of(episodes))
        steps = to_rehearse(self.shown, self.kept, [*self.recent(iteration), *episodes], played, Random(seed))
        metrics = self.agent.learners["actor"].fit(steps, partial(self.sft_loss, enough=ENOUGH), seed)
        return {
            f"imitation/{name}": metrics[key] for name in ("loss", "grad_norm") if (key := f"actor/{name}") in metrics
        }

    def sft_loss(self, examples: Sequence[Example], enough: float = 0) -> tuple[Tensor, Metrics]:
        prompts = self.agent.backbone.prompts([step.state for step in examples])
        log_probs = self.agent.policy(prompts, [[step.chosen.tokens] for step in examples]).log_probs.sum(dim=1)
        return (-log_probs - enough).clamp(min=0).sum(), {}

    @property
    def prm(self) -> RewardSource | None:
        """If it scores candidates."""
        return self.rewards if self.rewards and self.rewards.scores else None

    @property
    def reviewer(self) -> RewardSource | None:
        """If the PRM reviews executed steps."""
        return self.rewards if self.rewards and self.rewards.reviews else None

    @property
    def critic(self) -> Critic:
        return self.agent.critic(self.recipe.critic.value_clip)

    def seed(self, iteration: int) -> int:
        return derive_seed(self.recipe.seed, iteration)

    def recent(self, iteration: int) -> list[Episode]:
        return self.replay.recent(iteration) if self.replay else []

    def warms_up(self, iteration: int) -> bool:
        return self.config.needs.warms_up(iteration, self.recipe.critic.warmup)

    def sample(self, turns: Sequence[Turn], n: int) -> list[tuple[Candidate, ...]]:
        return self.agent.sampling.published.sample([turn.state for turn in turns], n, [turn.seed for turn in turns])

    def fit_probes(self, study: Study) -> tuple[Metrics, Tensor]:
        frozen = self.frozen_roles(self.prm if self.config.needs.prm_scores else None)

        def observe(rows: list[int]) -> dict[int, Tensor]:
            frozen.read([study.screens[row] for row in rows])
            return study.observe(rows)

        return study.finish(self.visit(study.screens, observe))

    def teach_prm(self, episodes: Sequence[Episode]) -> Metrics:
        """If the PRM is the online one. It must come before that is asked about them."""
        return self.fit_probes(Study(self.agent, episodes, steps_of(episodes), None))[0] if self.agent.probes else {}

    def frozen_roles(self, prm: RewardSource | None = None) -> FrozenRoles:
        """For one update of the actor."""
        reader = self.agent.probes.reader if self.agent.probes else None
        return FrozenRoles(self.reference if self.recipe.actor.kl else None, prm, reader)

    def update_actor(
        self,
        groups: Sequence[Group],
        advantages: Tensor,
        seed: int,
        mirror_step: float = 0,
        frozen: FrozenRoles | None = None,
    ) -> Metrics:
        return update_actor(
            self.agent, frozen or self.frozen_roles(), groups, advantages, self.recipe, seed, mirror_step
        )

    def visit(self, groups: Sequence[Group], work: Callable[[list[int]], dict[int, T] | None]) -> dict[int, T]:
        """Gives `work` the rows of a micro-batch at a time, in which the roles share each prompt. Joins its results."""
        agent, found = self.agent, dict[int, T]()
        rows = [row for row, home in enumerate(agent.sharing.owners_at_home(groups)) if home == agent.ranks.rank]
        states, lengths = [groups[row].state for row in rows], [groups[row].reply_length for row in rows]
        with agent.stopwatch.phase("scoring"), agent.gathered("critic"):
            for places in agent.backbone.passes(states, lengths, self.recipe.model.micro_batch):
                with agent.backbone.prefixes.holding():
                    found |= work([rows[place] for place in places]) or {}
            return agent.ranks.merge(found)


def build_algorithm(recipe: Recipe, agent: Agent, *parts: Any) -> Algorithm:
    """`parts` are an Algorithm's further fields, from `reference` on."""
    return algorithm_class(recipe.algorithm)(recipe.algorithm, recipe, agent, *parts)


def algorithm_class(config: AlgorithmConfig) -> type[Algorithm]:
    return find_plugin("algorithm.name", locate_algorithm(str(algorithm_kind(config)), config.form), {})


def prm_metrics(rewards: Tensor) -> Metrics:
    return {"prm/mean": float(rewards.nanmean()), "prm/unscored": int(rewards.isnan().sum())}


def valid_replies(groups: Sequence[Group]) -> Tensor:
    """-> [B, N]."""
    return torch.tensor([[candidate.action is not None for candidate in group.candidates] for group in groups])
