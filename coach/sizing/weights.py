"""Bytes per rank that weights, their copies, their gradients and their optimizer take."""

from dataclasses import dataclass

from coach.schema import SFT, Learning, Recipe
from coach.sizing.shape import Shape

FLOAT32 = 4
MOMENTS = 2 * FLOAT32  # AdamW's


@dataclass(frozen=True)
class Weights:
    held: dict[str, float]  # throughout, by the table's row
    gradients: float  # during an update
    gathered: float  # under ZeRO-3, the role at work
    offloaded: float  # in main memory


def settings(recipe: Recipe, role: str) -> Learning:
    return recipe.actor if role == "actor" else recipe.critic


def trained_weights(recipe: Recipe, shape: Shape) -> dict[str, int]:
    """By role."""
    if isinstance(recipe.algorithm, SFT) and recipe.algorithm.train_vision:
        return {"actor": shape.weights}
    return {
        role: shape.language
        if settings(recipe, role).tuning == "full"
        else shape.adapter * (shape.saved.get(role) or settings(recipe, role).rank)
        for role in recipe.algorithm.trains
    }


def weight_bytes(recipe: Recipe, shape: Shape, width: int) -> Weights:
    """`width` is the bytes of one number in the model's dtype."""
    cluster, trained = recipe.cluster, trained_weights(recipe, shape)
    ranks, total, largest = cluster.local_ranks * cluster.machines, sum(trained.values()), max([0, *trained.values()])
    own = width if cluster.zero else FLOAT32
    split_weights = own / ranks if cluster.zero == 3 else 0
    split_gradients = own / ranks if cluster.zero >= 2 else 0
    optimizer = (MOMENTS + (FLOAT32 if own < FLOAT32 else 0)) / (ranks if cluster.zero else 1)
    moves_optimizer, moves_weights = cluster.offload != "none", cluster.offload == "all"

    held: dict[str, float] = {"frozen weights": shape.weights * width}
    for role in ("actor", "critic", "prm"):
        each = own if cluster.zero < 3 else split_weights * (not moves_weights)
        held[role] = trained.get(role, 0) * each + _frozen_bytes(recipe, shape, role, width)
    held["reference copy"] = trained.get("actor", 0) * width * recipe.is_rl
    held["sampler copy"] = _sampler_bytes(recipe, shape, trained.get("actor", 0), width)
    held["optimizer"] = total * optimizer * (not moves_optimizer)
    gradients = total * split_gradients * (not moves_optimizer) if split_gradients else largest * own
    offloaded = (optimizer + FLOAT32 / ranks) * moves_optimizer + split_weights * moves_weights
    return Weights(held, gradients, largest * own * (cluster.zero == 3), total * offloaded)


def samples_beside_update(recipe: Recipe) -> bool:
    return not recipe.sglang.used and bool(recipe.collection.lead or recipe.collection.copies)


def _frozen_bytes(recipe: Recipe, shape: Shape, role: str, width: int) -> int:
    """What came with the model for a role, and is not trained."""
    trains = role in recipe.algorithm.trains
    if role not in shape.saved or not (trains or role == "actor" or (role == "prm" and recipe.uses_learned_prm)):
        return 0
    if rank := shape.saved[role]:
        return 0 if trains else shape.adapter * rank * FLOAT32
    return 0 if trains and settings(recipe, role).tuning == "full" else shape.language * width


def _sampler_bytes(recipe: Recipe, shape: Shape, actor: int, width: int) -> int:
    if not samples_beside_update(recipe):
        return 0
    folded = shape.language * width if width == FLOAT32 and recipe.actor.tuning == "lora" else 0
    if recipe.collection.copies:  # each process loads the whole model
        return recipe.collection.copies * (shape.weights * width + actor * FLOAT32 + folded)
    return 2 * (folded or actor * width)  # the next copy is made while the last one is still sampling
