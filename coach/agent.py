"""The models that a recipe asks for, on one backbone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor, nn

from coach.cluster.sharing import Sharing
from coach.engine import Learner, Metrics
from coach.grounding.routing import Grounding
from coach.ranks import ALONE, Ranks
from coach.schema import SFT, OfflinePRM, Recipe
from coach.timing import Stopwatch
from rollout.errors import InputError
from rollout.formats import load_format
from rollout.model.backbone import Backbone
from rollout.model.loading import choose_device, load_model
from rollout.model.network import Network, Tuning
from rollout.model.policy import Policy
from rollout.model.scorer import Scorer
from rollout.seeds import derive_seed
from rollout.types import Candidate, Group, State

if TYPE_CHECKING:
    from coach.sglang.sampler import SGLangSampler


class Sampler(Protocol):
    def sample(self, states: Sequence[State], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]: ...


@dataclass
class Agent:
    """Its methods are for the main thread, and share their work among the ranks."""

    backbone: Backbone
    policy: Policy
    scorers: dict[str, Scorer]  # by role: "critic", "prm"
    learners: dict[str, Learner]  # by role, for those that the algorithm trains
    sampler: Sampler  # what the devices get their candidates from
    sharing: Sharing
    grounding: Grounding  # which leaves all but a planner's candidates as they are
    servers: "Servers | None" = None
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def ranks(self) -> Ranks:
        return self.sharing.ranks

    @contextmanager
    def whole(self, *roles: str) -> Iterator[None]:
        """Under ZeRO-3, a role's weights can be used outside its own update only in here."""
        with ExitStack() as stack:
            for role in roles:
                if role in self.learners:
                    stack.enter_context(self.learners[role].optimizer.whole())
            yield

    def snapshot(self) -> Policy:
        """The policy as it is now, frozen."""
        with self.whole("actor"):
            return self.policy.frozen_copy()

    def draw(self, groups: Sequence[Group], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]:
        """N candidates from the latest weights for each group's screen."""
        with self.whole("actor"):
            sampler: Sampler = self.servers.current(self) if self.servers else self.policy
            return self.sharing.spread(
                lambda rows: sampler.sample([groups[row].state for row in rows], n, [seeds[row] for row in rows]),
                groups,
            )

    def score(self, role: str, groups: Sequence[Group]) -> list[Tensor]:
        """A scorer's values for each group."""
        return self._shared(role, self.scorers[role].score, groups)

    def embed(self, role: str, groups: Sequence[Group]) -> list[Tensor]:
        return self._shared(role, self.scorers[role].embed, groups)

    def ground(self, groups: Sequence[Group]) -> list[tuple[Candidate, ...]]:
        """Each group's candidates, with what they would do on a device."""
        return self.sharing.spread(lambda rows: self.grounding.every([groups[row] for row in rows]), groups)

    def _shared(self, role: str, work: Callable[[list[Group]], list[Tensor]], groups: Sequence[Group]) -> list[Tensor]:
        with self.whole(role):
            return self.sharing.spread(
                lambda rows: [own.clone() for own in work([groups[row] for row in rows])], groups
            )


class Servers:
    """SGLang servers, which are sent the policy only when it has changed."""

    def __init__(self, sampler: "SGLangSampler") -> None:
        self.sampler = sampler
        self.metrics: Metrics = {}
        self._sent = -1  # the actor's count of updates

    def current(self, agent: Agent) -> Sampler:
        updates = agent.learners["actor"].updates if "actor" in agent.learners else 0
        if updates != self._sent:
            self.metrics, self._sent = self.sampler.publish(agent.policy), updates
        self.sampler.version = agent.policy.version
        return self.sampler


def build_policy(recipe: Recipe, model: str, tuning: Tuning) -> Policy:
    """`model` is a name or folder that loads as it is."""
    backbone = _load_backbone(recipe, model)
    saved = backbone.source.saved.get("actor")
    network = Network(backbone, tuning, recipe.actor.rank, derive_seed(recipe.seed, "actor"), saved)
    return Policy(network, recipe.collection.temperature, recipe.collection.max_tokens, recipe.model.micro_batch)


def build_agent(recipe: Recipe, model: str, policy_only: bool = False, ranks: Ranks | None = None) -> Agent:
    """Without `ranks`, the recipe's `cluster` is ignored."""
    trains, micro_batch = () if policy_only else recipe.algorithm.trains, recipe.model.micro_batch
    policy = build_policy(recipe, model, recipe.actor.tuning if "actor" in trains else "frozen")
    backbone, fresh = policy.backbone, isinstance(recipe.algorithm, OfflinePRM) and recipe.algorithm.fresh
    if isinstance(recipe.algorithm, SFT) and recipe.algorithm.train_vision:
        backbone.train_vision()

    scorers = {
        role: Scorer(
            *(backbone, role, recipe.critic.tuning, recipe.critic.rank, derive_seed(recipe.seed, role), micro_batch),
            fresh=fresh or (role == "critic" and recipe.model.fresh_critic),
            neighbours=recipe.has_neighbours,
        )
        for role in (("critic",) if recipe.eval.best_of > 1 else trains)
        if role != "actor"
    }
    if "critic" in scorers:
        scorers["critic"].action_only = recipe.critic.action_only
    if recipe.uses_learned_prm and not policy_only:
        scorers["prm"] = load_prm_scorer(recipe, backbone)

    roles: dict[str, nn.Module] = {"actor": policy, **scorers}
    sharing, cluster = Sharing(ranks or ALONE, backbone), recipe.cluster if ranks else None
    learners = {
        role: Learner(
            role, roles[role], recipe.actor if role == "actor" else recipe.critic, micro_batch, sharing, cluster
        )
        for role in trains
    }
    return Agent(
        backbone, policy, scorers, learners, policy, sharing, Grounding(recipe.grounder, backbone, micro_batch)
    )


def load_prm_scorer(recipe: Recipe, backbone: Backbone) -> Scorer:
    """The PRM that comes with the model."""
    if "prm" not in backbone.source.saved:
        raise InputError(missing_prm(recipe.model.name))
    return Scorer(backbone, "prm", "frozen", micro_batch=recipe.model.micro_batch)


def missing_prm(model: str) -> str:
    fix = "Train one as docs/labels.md describes, or set prm.name=none."
    return f'prm.name: "learned" needs a PRM, and {model} has none. {fix}'


def _load_backbone(recipe: Recipe, model: str) -> Backbone:
    options = recipe.model
    if options.threads:
        torch.set_num_threads(options.threads)
    device = choose_device(options.device)
    on_gpu = device.type == "cuda"
    dtype, checkpointing = torch.bfloat16 if options.in_bfloat16(on_gpu) else torch.float32, options.recomputes(on_gpu)
    weights, processor, source = load_model(model, device, dtype)
    format = load_format(recipe.format.name, recipe.format.args)
    sizes = (options.vision_cache_mb, options.micro_tokens)
    return Backbone(weights, processor, format, source, options.max_pixels, checkpointing, *sizes, options.reply_only)
