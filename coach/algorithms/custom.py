"""An algorithm that the user wrote. It is a function, since an object's state would be lost on resuming."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from coach.algorithms.base import Algorithm, Update, valid_replies
from coach.algorithms.candidates import fresh_groups
from coach.algorithms.config import CustomConfig
from coach.algorithms.scores import StepScores, score_step
from coach.distributed.ranks import REPORTED
from critic.targets import realised_returns
from rollout.credentials.references import resolve_references
from rollout.errors import InputError
from rollout.plugins import find_plugin, locate, safe_cause
from rollout.seeds import derive_seed
from rollout.types import Candidate, Episode, Group, Metrics, State, steps_of, transitions_of

PREFIX = "algorithm/"  # of the function's own metrics, so that none takes the place of a counter


class Toolkit:
    """The models, for one iteration. Shapes: B groups, which each have the same number N of candidates."""

    iteration: int
    seed: int
    memory: dict[str, Any]  # lasts through iterations and resumes, so it holds only what JSON can

    def __init__(self, algorithm: Algorithm, iteration: int) -> None:
        self.iteration, self.seed, self.memory = iteration, algorithm.seed(iteration), algorithm.memory
        self._algorithm, self._agent, self._prm = algorithm, algorithm.agent, algorithm.rewards
        self._update, self._calls, self._fresh = Metrics(), 0, 0
        self._known: dict[tuple[str, State, tuple[Candidate, ...]], list[float]] = {}
        self._trained: dict[State, StepScores] = {}

    def sample(self, groups: Sequence[Group], n: int) -> list[Group]:
        """The same screens, each with n new candidates. This costs no device step."""
        if n < 1:
            raise ValueError(f"n is {n}; sample 1 or more")
        self._fresh += n * len(groups)
        return fresh_groups(self._agent, groups, n, self._next_seed())

    def q(self, groups: Sequence[Group]) -> Tensor:
        """The critic's value of each candidate. [B, N]."""
        if "critic" not in self._agent.learners:
            raise InputError("algorithm.critic: the algorithm uses the critic. Set it to true, with a new --out.")
        return self._score("q", groups, lambda: [own.tolist() for own in self._agent.score("critic", groups)])

    def rewards(self, groups: Sequence[Group]) -> Tensor:
        """The PRM's reward for each candidate, or NaN where it failed. [B, N]."""
        if (prm := self._prm) is None:
            raise InputError("prm.name: the algorithm asks for rewards, and there is no PRM. Name one.")
        if not prm.scores:
            raise InputError("prm.name: the algorithm asks for rewards, and the PRM only reviews. Give it score().")
        return self._score("prm", groups, lambda: prm.score(groups))

    def reviews(self, episodes: Sequence[Episode]) -> Tensor:
        """The PRM's verdict on each of the episodes' S steps, from the screen that followed, or NaN. [S]."""
        if not (self._prm and self._prm.reviews):
            raise InputError("prm.name: the algorithm asks for reviews. Name a PRM that has review().")
        return torch.tensor(self._prm.review(transitions_of(episodes)))

    def returns(self, episodes: Sequence[Episode], gamma: float = 0.95) -> Tensor:
        """For each of the episodes' S steps, the discounted step rewards and outcome from there on. [S]."""
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma is {gamma}; give a number from 0 to 1")
        return realised_returns(episodes, gamma) if episodes else torch.zeros(0)

    def update_critic(self, groups: Sequence[Group], targets: Tensor) -> None:
        """Fits Q to the targets, [B, N]. A group with a NaN among them is left out."""
        targets = _one_each(groups, targets, "targets")
        if groups:
            old_q = self.q(groups)  # first, since it says so if there is no critic
            self._update |= self._algorithm.critic.fit(groups, targets, old_q, self._next_seed())

    def update_actor(self, groups: Sequence[Group], advantages: Tensor) -> None:
        """PPO's clipped update, as the recipe's `actor` says. It does nothing while the critic warms up. [B, N]."""
        advantages = _one_each(groups, advantages, "advantages")
        if not advantages.isfinite().all():
            raise ValueError("an advantage is not finite; a reward is NaN where the PRM failed")
        if not groups or self._algorithm.warms_up(self.iteration):
            return
        advantages = torch.where(valid_replies(groups), advantages, advantages.clamp(max=0))
        for group, own in zip(groups, advantages.tolist(), strict=True):
            numbers = [
                self._known.get((kind, group.state, group.candidates), [math.nan] * len(own)) for kind in ("q", "prm")
            ]
            self._trained.setdefault(group.state, score_step(group.candidates, numbers[0], numbers[1], own))
        self._update["actor/advantage"] = float(advantages.abs().mean())
        self._update |= self._algorithm.update_actor(groups, advantages, self._next_seed())

    def _score(self, kind: str, groups: Sequence[Group], work: Callable[[], list[list[float]]]) -> Tensor:
        shape = _shape(groups)
        values = work() if groups else []
        self._known |= {(kind, group.state, group.candidates): own for group, own in zip(groups, values, strict=True)}
        return torch.tensor(values).view(shape)

    def _next_seed(self) -> int:
        self._calls += 1
        return derive_seed(self.seed, self._calls)


@dataclass
class CustomAlgorithm(Algorithm[CustomConfig]):
    @classmethod
    def check(cls, config: CustomConfig) -> None:
        load_function(config)
        resolve_references("algorithm", config.args)

    def __post_init__(self) -> None:
        self.function = load_function(self.config)  # now, so that a later edit of its file changes no run under way
        self.args = resolve_references("algorithm", self.config.args)

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        toolkit = Toolkit(self, iteration)
        toolkit._update |= self.teach_prm(episodes)
        try:
            own = self.function(episodes, toolkit, **self.args)
        except REPORTED:
            raise
        except Exception as error:
            raise self._failure(f"failed: {locate(error, inspect.getfile(self.function))}") from safe_cause(error)
        scores = [toolkit._trained.get(step.state, []) for step in steps_of(episodes)]
        self._keep(toolkit.memory)
        return Update(toolkit._update | self._metrics(own), scores if any(scores) else (), toolkit._fresh)

    def _keep(self, memory: dict[str, Any]) -> None:
        """As a resumed run would find it, in which a tuple is a list, and a key is text."""
        try:
            stored = dict(json.loads(json.dumps(memory)))
        except (TypeError, ValueError) as error:
            raise self._failure(f"left in toolkit.memory what JSON cannot hold: {error}") from error
        self.memory.clear()
        self.memory.update(stored)

    def _metrics(self, own: Mapping[str, float] | None) -> Metrics:
        try:
            return {f"{PREFIX}{name}": float(value) for name, value in ({} if own is None else own).items()}
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise self._failure(f"gave {own!r:.80}; return a dict of numbers, or nothing") from error

    def _failure(self, what: str) -> InputError:
        name = self.config.name.rpartition(":")[2]
        return InputError(f"algorithm.name: {name} {what}. Correct it, and run the same command again.")


def load_function(config: CustomConfig) -> Callable[..., Any]:
    function = find_plugin("algorithm.name", config.name, {})
    if not inspect.isfunction(function):
        raise InputError(f"algorithm.name: {config.name} is no function. Write one of (episodes, toolkit).")
    try:
        inspect.signature(function).bind(None, None, **config.args)
    except TypeError as error:
        takes = ", ".join(inspect.signature(function).parameters)
        raise InputError(
            f"algorithm.args: {error}. It gets the episodes, a toolkit and the args, and takes: {takes}."
        ) from error
    return function


def _shape(groups: Sequence[Group]) -> tuple[int, int]:
    if len(sizes := {len(group.candidates) for group in groups}) > 1:
        raise ValueError(f"the groups have {min(sizes)} to {max(sizes)} candidates; give each the same number")
    return len(groups), min(sizes, default=0)


def _one_each(groups: Sequence[Group], values: Tensor, name: str) -> Tensor:
    values = torch.as_tensor(values).detach().float()
    if groups and values.shape != _shape(groups):
        raise ValueError(f"the {name} are {list(values.shape)}; give {list(_shape(groups))}, one for each candidate")
    return values
