"""Which roles leave the prompt to the frozen weights, and so can share one pass over it."""

from coach.config.models import LearningConfig
from coach.config.schema import Recipe
from coach.sizing.shape import Shape


def settings(recipe: Recipe, role: str) -> LearningConfig:
    return recipe.actor if role == "actor" else recipe.critic


def is_reply_only(recipe: Recipe, shape: Shape, role: str) -> bool:
    """A role that comes with the model stays as it was trained. The reference is the starting actor."""
    if not shape.own_layers:
        return False
    if role == "reference":
        return "actor" not in shape.saved or "actor" in shape.reply_only
    fresh = role != "actor" and (recipe.needs.fresh_scorers or (role == "critic" and recipe.model.fresh_critic))
    if role in shape.saved and not fresh:
        return role in shape.reply_only
    return recipe.actor.reply_only and recipe.actor.tuning == "lora" if role == "actor" else recipe.scorers_reply_only


def scoring_roles(recipe: Recipe) -> list[str]:
    """Those that read an iteration's candidates without learning from that pass."""
    needs = recipe.needs
    used = {
        "critic": needs.online_rl and "critic" in needs.trains,
        "prm": recipe.uses_learned_prm and needs.prm_scores,
        "reference": recipe.uses_probes or (bool(recipe.actor.kl) and (needs.online_rl or recipe.on_steps)),
    }
    return [role for role in used if used[role]]
