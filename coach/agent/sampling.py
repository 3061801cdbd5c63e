"""Where candidates come from: the policy itself, a copy of it, or SGLang servers."""

from collections.abc import Sequence
from typing import Protocol

from coach.agent.learner import Learner
from coach.sglang.sampler import SGLangSampler
from rollout.model.policy import Policy
from rollout.types import Candidate, Metrics, State


class Sampler(Protocol):
    def sample(self, states: Sequence[State], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]: ...


class LocalSampling:
    def __init__(self, policy: Policy, overlaps: bool = False) -> None:
        """Sampling that `overlaps` an update needs weights of its own, or it would read half-written ones."""
        self.policy, self.overlaps = policy, overlaps
        self.published: Sampler = policy  # what the devices get their candidates from
        self.metrics: Metrics = {}

    def publish(self) -> None:
        self.published = self.policy.sampling_copy() if self.overlaps else self.latest()

    def latest(self) -> Sampler:
        return self.policy


class ServerSampling(LocalSampling):
    """The servers are sent the policy only when it has changed."""

    def __init__(self, policy: Policy, actor: Learner | None, servers: SGLangSampler) -> None:
        super().__init__(policy)
        self.actor, self.servers = actor, servers
        self._sent = -1  # the actor's count of updates

    def latest(self) -> Sampler:
        updates = self.actor.updates if self.actor else 0
        if updates != self._sent:
            self.metrics, self._sent = self.servers.publish(self.policy), updates
        self.servers.version = self.policy.version
        return self.servers
