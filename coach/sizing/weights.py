"""Bytes per rank that weights, their copies, their gradients and their optimizer take."""

from dataclasses import dataclass

from coach.config.schema import Recipe
from coach.distributed.zero import BUCKET
from coach.sizing.roles import settings
from coach.sizing.shape import Shape
from rollout.model.sketching import sketcher_bytes

FLOAT32 = 4
FOUR_BIT = 0.5 + 1 / 64 + 4 / (64 * 256)  # with a byte to scale each 64 weights, and a float for each 256 of those
MOMENTS = 2 * FLOAT32  # AdamW's
STAGE_3_GROUP = 10**9  # weights that DeepSpeed steps at once


@dataclass(frozen=True)
class WeightBytes:
    held: dict[str, float]  # throughout, by the table's row
    gradients: float  # during an update
    stepping: float  # what an optimizer step adds to them
    gathered: float  # under ZeRO-3, the role at work
    loading: float  # every role whole and in float32, before ZeRO splits any


def in_four_bits(recipe: Recipe, shape: Shape) -> bool:
    return recipe.model.four_bit or shape.four_bit


def trained_weights(recipe: Recipe, shape: Shape) -> dict[str, int]:
    """By role."""
    if recipe.needs.trains_vision:
        return {"actor": shape.weights}
    return {
        role: shape.language
        if settings(recipe, role).tuning == "full"
        else shape.adapter * (shape.saved.get(role) or settings(recipe, role).rank)
        for role in recipe.needs.trains
    }


def weight_bytes(recipe: Recipe, shape: Shape, width: int) -> WeightBytes:
    """`width` is the bytes of one number in the model's dtype."""
    cluster, trained = recipe.cluster, trained_weights(recipe, shape)
    ranks, total, largest = count_ranks(recipe), sum(trained.values()), max(trained.values(), default=0)
    own, stays = width if cluster.zero else FLOAT32, cluster.offload == "none"
    resident = own if cluster.zero < 3 else own / ranks * (cluster.offload != "all")
    frozen = {role: _frozen_bytes(recipe, shape, role, width) for role in ("actor", "critic", "prm")}
    # The reference is the frozen weights themselves, unless the starting model has an adapter.
    copies_actor = "actor" in shape.saved and (recipe.needs.online_rl or recipe.on_steps)
    held = {
        "frozen weights": shape.weights * width - shape.projections * (width - FOUR_BIT) * in_four_bits(recipe, shape),
        **{role: size + trained.get(role, 0) * resident for role, size in frozen.items()},
        "reference copy": trained.get("actor", 0) * width * copies_actor,
        "sketching": sketcher_bytes(shape.hidden) * recipe.uses_probes,
        "sampler copy": _sampler_bytes(recipe, shape, trained.get("actor", 0), width),
        "optimizer": total * _optimizer_bytes(recipe, width) * stays,
    }
    gradients: float = largest * own
    if cluster.zero >= 2:  # a tensor's gradient is whole until it has been sent
        in_flight = min(largest, BUCKET + shape.vocabulary * shape.hidden)
        gradients = (total / ranks * stays + in_flight) * own
    if held_apart := recipe.needs.own_gradients:  # and one pass's, on its way into them
        gradients += largest * (held_apart * FLOAT32 + own)
    stepped = min(largest / ranks, STAGE_3_GROUP if cluster.zero == 3 else largest)
    loading = held["frozen weights"] + sum(frozen.values()) + total * FLOAT32
    return WeightBytes(
        held, gradients, stepped * FLOAT32 * bool(cluster.zero and stays), largest * own * (cluster.zero == 3), loading
    )


def main_memory_bytes(recipe: Recipe, shape: Shape, width: int, on_gpu: bool) -> dict[str, float]:
    """Per machine, by the table's row."""
    cluster, trained = recipe.cluster, trained_weights(recipe, shape).values()
    ranks, largest = count_ranks(recipe), max(trained, default=0)
    moved = (_optimizer_bytes(recipe, width) + FLOAT32 / ranks) * (cluster.offload != "none")  # with the gradients
    moved += width / ranks * (cluster.offload == "all")
    saving = largest * MOMENTS * (on_gpu or bool(cluster.zero))  # the first rank gathers one role's moments
    starting = cluster.local_ranks * largest * FLOAT32 * (bool(cluster.zero) and width < FLOAT32)
    return {"offloaded": cluster.local_ranks * sum(trained) * moved, "starting or saving": max(starting, saving)}


def count_ranks(recipe: Recipe) -> int:
    return recipe.cluster.local_ranks * recipe.cluster.machines


def samples_beside_update(recipe: Recipe) -> bool:
    return not recipe.sglang.used and bool(recipe.collection.lead)


def _optimizer_bytes(recipe: Recipe, width: int) -> float:
    """Per trained weight and rank. Under ZeRO, a bfloat16 weight also has a float32 master."""
    return (MOMENTS + FLOAT32 * (width < FLOAT32)) / count_ranks(recipe) if recipe.cluster.zero else MOMENTS


def _frozen_bytes(recipe: Recipe, shape: Shape, role: str, width: int) -> int:
    """What came with the model for a role, and is not trained."""
    trains = role in recipe.needs.trains
    if role not in shape.saved or not (trains or role == "actor" or (role == "prm" and recipe.uses_learned_prm)):
        return 0
    if rank := shape.saved[role]:
        return 0 if trains else shape.adapter * rank * FLOAT32
    return 0 if trains and settings(recipe, role).tuning == "full" else shape.language * width


def _sampler_bytes(recipe: Recipe, shape: Shape, actor: int, width: int) -> int:
    if not samples_beside_update(recipe):
        return 0
    folds = width == FLOAT32 and recipe.actor.tuning == "lora" and not in_four_bits(recipe, shape)
    folded = shape.language * width * folds
    return 2 * (folded or actor * width)  # the next copy is made while the last one is still sampling
