"""The models that a recipe asks for, on one backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import nn

from coach.engine import Learner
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
from rollout.types import Candidate, State


class Sampler(Protocol):
    def sample(self, states: Sequence[State], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]: ...


@dataclass
class Agent:
    backbone: Backbone
    policy: Policy
    scorers: dict[str, Scorer]  # by role: "critic", "prm"
    learners: dict[str, Learner]  # by role, for those that the algorithm trains
    sampler: Sampler  # what the devices get their candidates from
    stopwatch: Stopwatch = field(default_factory=Stopwatch)


def build_policy(recipe: Recipe, model: str, tuning: Tuning) -> Policy:
    """`model` is a name or folder that loads as it is."""
    backbone = _load_backbone(recipe, model)
    saved = backbone.source.saved.get("actor")
    network = Network(backbone, tuning, recipe.actor.rank, derive_seed(recipe.seed, "actor"), saved)
    return Policy(network, recipe.collection.temperature, recipe.collection.max_tokens, recipe.model.micro_batch)


def build_agent(recipe: Recipe, model: str, policy_only: bool = False) -> Agent:
    trains, micro_batch = () if policy_only else recipe.algorithm.trains, recipe.model.micro_batch
    policy = build_policy(recipe, model, recipe.actor.tuning if "actor" in trains else "frozen")
    backbone, fresh = policy.backbone, isinstance(recipe.algorithm, OfflinePRM) and recipe.algorithm.fresh
    if isinstance(recipe.algorithm, SFT) and recipe.algorithm.train_vision:
        backbone.train_vision()

    scorers = {
        role: Scorer(
            backbone, role, recipe.critic.tuning, recipe.critic.rank, derive_seed(recipe.seed, role), micro_batch, fresh
        )
        for role in (("critic",) if recipe.eval.best_of > 1 else trains)
        if role != "actor"
    }
    if "critic" in scorers:
        scorers["critic"].action_only = recipe.critic.action_only
    if recipe.uses_learned_prm and not policy_only:
        scorers["prm"] = load_prm_scorer(recipe, backbone)

    roles: dict[str, nn.Module] = {"actor": policy, **scorers}
    learners = {r: Learner(r, roles[r], recipe.actor if r == "actor" else recipe.critic, micro_batch) for r in trains}
    return Agent(backbone, policy, scorers, learners, policy)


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
    dtype = torch.bfloat16 if options.dtype == "bfloat16" or (options.dtype == "auto" and on_gpu) else torch.float32
    checkpointing = on_gpu if options.gradient_checkpointing is None else options.gradient_checkpointing
    weights, processor, source = load_model(model, device, dtype)
    format = load_format(recipe.format.name, recipe.format.args)
    sizes = (options.vision_cache_mb, options.micro_tokens)
    return Backbone(weights, processor, format, source, options.max_pixels, checkpointing, *sizes)
