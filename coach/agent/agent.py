"""A run's models, as algorithms and evaluation use them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor

from coach.agent.learner import Learner
from coach.agent.probes import Probes
from coach.agent.sampling import LocalSampling
from coach.distributed.ranks import Ranks
from coach.distributed.sharing import Sharing
from coach.grounding.routing import Grounding
from coach.timing import Stopwatch
from critic.update import Critic
from rollout.model.backbone import Backbone
from rollout.model.network import Network
from rollout.model.policy import Policy
from rollout.model.scorer import Scorer
from rollout.types import Candidate, Group


@dataclass
class Agent:
    """Its methods are for the main thread, and share their work among the ranks."""

    backbone: Backbone
    policy: Policy
    scorers: dict[str, Scorer]  # by role: "critic", "prm"
    learners: dict[str, Learner]  # by role, for those that the algorithm trains
    sampling: LocalSampling
    sharing: Sharing
    grounding: Grounding  # which leaves all but a planner's candidates as they are
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    probes: Probes | None = None

    @property
    def ranks(self) -> Ranks:
        return self.sharing.ranks

    @contextmanager
    def gathered(self, *roles: str) -> Iterator[None]:
        """Under ZeRO-3, a role's weights can be used outside its own update only in here."""
        with ExitStack() as stack:
            for role in roles:
                if role in self.learners:
                    stack.enter_context(self.learners[role].optimizer.gathered())
            yield

    def snapshot(self) -> Policy:
        """The policy as it is now, frozen."""
        with self.gathered("actor"):
            return self.policy.frozen_copy()

    def reference(self) -> Policy:
        """The starting policy, so ask before loading a checkpoint. Unless it has an adapter, it takes no memory."""
        policy, backbone = self.policy, self.backbone
        if "actor" in backbone.source.saved:
            return self.snapshot()
        network = Network(backbone, "frozen", reply_only=backbone.own_layers)
        return Policy(network, policy.temperature, policy.max_tokens, policy.micro_batch)

    def draw(self, groups: Sequence[Group], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]:
        """N candidates from the latest weights for each group's screen."""
        with self.stopwatch.phase("sampling"), self.gathered("actor"):
            sampler = self.sampling.latest()
            return self.sharing.spread(
                lambda rows: sampler.sample([groups[row].state for row in rows], n, [seeds[row] for row in rows]),
                groups,
            )

    def score(self, role: str, groups: Sequence[Group]) -> list[Tensor]:
        """A scorer's values for each group."""
        return self._shared(role, self.scorers[role].score, groups)

    def q(self, groups: Sequence[Group]) -> list[Tensor]:
        """Each group's Q, by this rank alone, from whichever critic there is."""
        return (
            self.probes.q(groups)
            if self.probes and "critic" not in self.scorers
            else self.scorers["critic"].score(groups)
        )

    def critic(self, value_clip: float) -> Critic:
        return Critic(self.scorers["critic"], partial(self._shared, "critic"), self.learners["critic"].fit, value_clip)

    def ground(self, groups: Sequence[Group]) -> list[tuple[Candidate, ...]]:
        """Each group's candidates, with what they would do on a device."""
        return self.sharing.spread(lambda rows: self.grounding.every([groups[row] for row in rows]), groups)

    def _shared(self, role: str, work: Callable[[list[Group]], list[Tensor]], groups: Sequence[Group]) -> list[Tensor]:
        with self.stopwatch.phase("scoring"), self.gathered(role):
            return self.sharing.spread(
                lambda rows: [own.clone() for own in work([groups[row] for row in rows])], groups
            )
