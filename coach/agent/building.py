"""Builds the models that a recipe asks for, on one backbone."""

import logging

import torch
from torch import nn

from coach.agent.agent import Agent
from coach.agent.learner import Learner
from coach.agent.probes import Probes
from coach.agent.reading import Reader
from coach.agent.sampling import LocalSampling
from coach.agent.serving import served_agent
from coach.config.needs import Needs
from coach.config.schema import Recipe
from coach.distributed.ranks import ALONE, Ranks
from coach.distributed.sharing import Sharing
from coach.grounding.routing import Grounding
from critic.model import CriticModel
from rollout.errors import InputError, SettingError
from rollout.formats import load_format
from rollout.model.backbone import Backbone
from rollout.model.loading import choose_device, load_backbone
from rollout.model.network import Network, Tuning
from rollout.model.policy import Policy
from rollout.model.products import use_in
from rollout.model.scorer import Scorer
from rollout.seeds import derive_seed

log = logging.getLogger(__name__)


def build_policy(recipe: Recipe, model: str, tuning: Tuning) -> Policy:
    """`model` is a name or folder that loads as it is."""
    backbone = _load_backbone(recipe, model)
    saved = backbone.source.saved.get("actor")
    for role, section in (("actor", recipe.actor), ("critic", recipe.critic)):
        if section.reply_only and not backbone.own_layers:
            raise SettingError(f"{role}.reply_only", "it cannot run on transformers' own passes. Set it to false.")
    network = Network(
        backbone, tuning, recipe.actor.rank, derive_seed(recipe.seed, "actor"), saved, recipe.actor.reply_only
    )
    if recipe.actor.reply_only and tuning == "lora" and not network.reply_only:
        log.warning("actor.reply_only does nothing here: %s has an adapter or tuned weights of its own.", model)
    return Policy(network, recipe.collection.temperature, recipe.collection.max_tokens, recipe.model.micro_batch)


def build_agent(
    recipe: Recipe, model: str, policy_only: bool = False, ranks: Ranks | None = None, needs: Needs | None = None
) -> Agent:
    """Without `ranks`, the recipe's `cluster` is ignored. `needs` are the roles to build, if not the recipe's."""
    if recipe.served:
        return served_agent(recipe)
    needs = needs or recipe.needs
    trains, micro_batch = () if policy_only else needs.trains, recipe.model.micro_batch
    policy = build_policy(recipe, model, recipe.actor.tuning if "actor" in trains else "frozen")
    backbone = policy.backbone
    if needs.trains_vision:
        backbone.train_vision()
    scoring = ("critic",) if policy_only and recipe.eval.best_of > 1 else trains
    scorers = {role: _build_scorer(recipe, needs, backbone, role) for role in scoring if role != "actor"}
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
    sampling = LocalSampling(policy, overlaps=bool(recipe.collection.lead))
    grounding = Grounding(recipe.grounder, backbone, micro_batch)
    agent = Agent(backbone, policy, scorers, learners, sampling, sharing, grounding)
    if recipe.uses_probes and not policy_only:
        agent.probes = Probes(Reader(agent.reference()), recipe.prm.has_online)
    return agent


def _build_scorer(recipe: Recipe, needs: Needs, backbone: Backbone, role: str) -> Scorer:
    critic = recipe.critic
    learning = (critic.tuning, critic.rank, derive_seed(recipe.seed, role), recipe.model.micro_batch)
    reply_only = recipe.scorers_reply_only and backbone.own_layers
    if role == "prm":
        return Scorer(backbone, role, *learning, needs.fresh_scorers, reply_only)
    fresh = needs.fresh_scorers or recipe.model.fresh_critic
    return CriticModel(backbone, *learning, fresh, reply_only, critic.action_only, needs.neighbours)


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
    backbone = load_backbone(
        model,
        load_format(recipe.format.name, recipe.format.args),
        device,
        torch.bfloat16 if options.in_bfloat16(on_gpu) else torch.float32,
        options.four_bit,
        max_pixels=options.max_pixels,
        gradient_checkpointing=options.recomputes(on_gpu),
        cache_megabytes=options.vision_cache_mb,
        micro_tokens=options.micro_tokens,
    )
    use_in(backbone.model)
    return backbone
