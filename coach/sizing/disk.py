"""The most that a run's folder holds."""

import math

from coach.agent.probes import REMEMBERED_STEPS
from coach.config.schema import Recipe
from coach.sizing.shape import Shape
from coach.sizing.weights import FLOAT32, MOMENTS, trained_weights
from coach.sizing.workload import Workload, most_screens
from rollout.formats.frames import Size
from rollout.model.sketching import WIDTH

PNG_BYTES_PER_PIXEL = 0.3  # a tenth of the pixels' own. Photographs take more
JSON_BYTES_PER_TOKEN = 32  # its id, its log-probability and its text
VERSIONS_SENT = 2  # the one being served, and the next


def estimate_disk(recipe: Recipe, shape: Shape, work: Workload, screen: Size, width: int) -> dict[str, float]:
    """In bytes, by the table's row."""
    trained = trained_weights(recipe, shape)
    sent = shape.weights * width if recipe.actor.tuning == "full" else trained.get("actor", 0) * FLOAT32
    return {
        "checkpoints": _checkpoints(recipe)
        * max(1, len(recipe.continual.order))
        * (sum(trained.values()) * (FLOAT32 + MOMENTS) + _probe_bytes(recipe)),
        "episodes": _episode_bytes(recipe, work, screen),
        "weights for SGLang": VERSIONS_SENT * sent * recipe.sglang.used,
    }


def _checkpoints(recipe: Recipe) -> int:
    """The latest, the best by validation, and the one being written."""
    return min(recipe.storage.keep_checkpoints + bool(recipe.eval.episodes) + 1, recipe.budget.iterations + 1)


def _probe_bytes(recipe: Recipe) -> int:
    """Two sketches of each step, in float16."""
    return min(REMEMBERED_STEPS, most_screens(recipe, recipe.budget.iterations)) * WIDTH * 4 * recipe.uses_probes


def _episode_bytes(recipe: Recipe, work: Workload, screen: Size) -> float:
    storage, window = recipe.storage, recipe.needs.replay_window
    if recipe.needs.offline or not (storage.episodes_gb or window or not recipe.collection.lockstep):
        return 0
    step = math.prod(screen) * PNG_BYTES_PER_PIXEL + work.candidates * work.reply * JSON_BYTES_PER_TOKEN
    iteration = most_screens(recipe, 1) * step
    unpruned = (storage.checkpoint_every + recipe.collection.lead) * iteration  # only a checkpoint deletes any
    whole_run = min(most_screens(recipe, recipe.budget.iterations), _budgeted_steps(recipe)) * step
    return min(whole_run, max(storage.episodes_gb * 1e9, window * iteration) + unpruned)


def _budgeted_steps(recipe: Recipe) -> float:
    steps = recipe.budget.device_steps
    return math.inf if steps is None else steps + most_screens(recipe, 1)
