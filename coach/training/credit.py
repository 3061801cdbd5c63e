"""Which episodes are learnt from, and what they have earned."""

from dataclasses import replace

from coach.config.schema import Recipe
from rollout.types import Episode


def earns_credit(recipe: Recipe, episode: Episode) -> bool:
    return episode.outcome is not None and (recipe.tasks.credit_solved or not episode.outcome.solved_at_reset)


def with_partial_credit(recipe: Recipe, episode: Episode) -> Episode:
    """A device's partial score becomes the reward of the last step that ran, which every algorithm adds up."""
    outcome, ran = episode.outcome, [row for row, step in enumerate(episode.steps) if step.chosen.device_action]
    if not (recipe.tasks.partial_credit and outcome and ran) or outcome.success or outcome.verdict:
        return episode
    steps = list(episode.steps)
    steps[ran[-1]] = replace(steps[ran[-1]], reward=steps[ran[-1]].reward + outcome.score)
    return replace(episode, steps=tuple(steps))
