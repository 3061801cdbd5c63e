"""Why a step has no scores."""

from coach.config.schema import Recipe
from rollout.types import Episode, Step


def why_unscored(recipe: Recipe | None, iteration: int, has_scores: bool, episode: Episode, step: Step) -> str:
    """`recipe` is the run's, if the folder is one. `has_scores` tells whether its iteration has any."""
    if recipe is None:
        return "only training scores steps, and this episode is no part of one"
    name = recipe.algorithm.name.rpartition(":")[2]
    if not recipe.needs.online_rl:
        return f"{name} scores no candidates"
    if episode.outcome is None:
        return "an episode without an outcome trains nothing"
    if episode.outcome.solved_at_reset and not recipe.tasks.credit_solved:
        return "the task was solved as it started, so the episode trains nothing"
    if recipe.needs.warms_up(iteration, recipe.critic.warmup):
        return "only the critic learnt in this iteration"
    if name == "ssma" and len(step.candidates) > 1 and len({each.text for each in step.candidates}) == 1:
        return f"all {len(step.candidates)} candidates were the same reply, so there was nothing to compare"
    if not has_scores:
        return "this iteration's update has not ended, or it kept no scores"
    return "the update passed over this screen, as it does when fresh candidates are all the same reply"
