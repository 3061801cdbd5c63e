"""How long a run takes, and what it waits for."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from coach.algorithms.config import IMITATED, REHEARSED, SSMAConfig
from coach.config.needs import DemonstratedSteps, LabelledEpisodes
from coach.config.schema import Recipe
from coach.sizing.advice import overridden
from coach.sizing.costs import ScreenCosts
from coach.sizing.machine import Machine
from coach.sizing.rates import Rates, find_rates
from coach.sizing.shape import Shape
from coach.sizing.weights import count_ranks
from coach.sizing.workload import count_episodes, training_steps, workload_at
from rollout.formats.frames import Size

EPISODE_STEPS, REPLY_TOKENS = 20, 100  # unless the recipe allows only fewer
SCREENS_TOGETHER = 16  # that a GPU samples where no device waits for them


@dataclass(frozen=True)
class Duration:
    """In seconds."""

    rates: Rates
    steps: int  # of an episode
    reply: int  # tokens
    parts: dict[str, float]  # of one iteration's work for the models
    models: float  # all of that, less what servers do meanwhile on GPUs of their own
    devices: float
    iteration: float
    iterations: int
    evaluation: float  # in the whole run
    needs_trust: bool  # whether it counts replay or rounds that a run would have to earn

    @property
    def total(self) -> float:
        return self.iterations * self.iteration + self.evaluation


def estimate_duration(
    recipe: Recipe, shape: Shape, screen: Size, machine: Machine, limit: int | None = None, rehearses: bool = False
) -> Duration:
    """`limit` is the steps that the tasks allow, where the recipe leaves that to them.

    A stage that `rehearses` keeps the earlier ones, as if `data.keep` named them.
    """
    if limit and not recipe.tasks.max_steps:
        recipe = overridden(recipe, {"tasks.max_steps": limit})
    rates, sglang = find_rates(recipe, machine), recipe.sglang
    steps, reply = min(EPISODE_STEPS, training_steps(recipe)), min(REPLY_TOKENS, recipe.collection.max_tokens)
    episode = [workload_at(recipe, shape, screen, step, reply) for step in range(1, steps + 1)]
    costs, new = ScreenCosts(recipe, shape, episode, rates, machine.on_gpu), _new_screens(recipe, steps)
    playing = min(rates.devices, count_episodes(recipe))
    devices = 0 if recipe.needs.offline else new * rates.step / playing
    acting, parts = _iteration(costs, new, playing, rehearses or bool(recipe.data.keep))
    models, sampling = sum(parts.values()), parts["sampling"]
    if recipe.collection.lead:  # the devices wait only for their own samples
        if sglang.used and not sglang.shares_gpu_with(recipe.cluster):
            models = max(sampling, models - acting)
        iteration = max(models, devices + acting)
    else:
        iteration = models + devices
    iterations = recipe.budget.iterations
    if recipe.budget.device_steps is not None and not recipe.needs.offline:
        iterations = min(iterations, math.ceil(recipe.budget.device_steps / new))
    test, every, (start, final) = _test(costs), recipe.eval.every, _tests(recipe)

    def used(done: int) -> float:
        return done * iteration + (done // every + start * (done >= every)) * test

    if hours := recipe.budget.hours:
        iterations = bisect_left(range(iterations), 3600 * hours, key=used)
    evaluation = (start + math.ceil(iterations / every) + final) * test
    earned = recipe.needs.probes and bool(recipe.needs.replay_window or getattr(recipe.algorithm, "most_rounds", 1) > 1)
    return Duration(rates, steps, reply, parts, models, devices, iteration, iterations, evaluation, earned)


def _new_screens(recipe: Recipe, steps: int) -> int:
    if isinstance(offline := recipe.needs.offline, DemonstratedSteps):
        return offline.steps
    return steps * (offline.episodes if isinstance(offline, LabelledEpisodes) else count_episodes(recipe))


def _iteration(costs: ScreenCosts, new: int, playing: int, keeps: bool) -> tuple[float, dict[str, float]]:
    """The sampling that devices wait for, and all of the models' work by the table's row."""
    recipe, needs, ranks = costs.recipe, costs.recipe.needs, count_ranks(costs.recipe)
    samplers = len(recipe.sglang.addresses) or recipe.sglang.local_servers * recipe.cluster.machines or ranks
    replayed, later, resamples, reused = 0, 0, False, new * needs.replay_window * needs.old_actions
    if isinstance(options := recipe.algorithm, SSMAConfig):  # at full trust, and with every screen contested
        replayed = options.most_replayed(count_episodes(recipe)) * len(costs.episode)
        later, resamples = new * (options.most_rounds - 1), options.resample
    drawn = replayed + later + new * (resamples or (recipe.on_steps and needs.sglang))
    replayed += reused
    acting = 0.0
    if not needs.offline and needs.teacher != "demonstrations":
        acting = new * costs.sampling(1 if resamples else needs.candidates, playing / samplers) / samplers
    together = SCREENS_TOGETHER if costs.on_gpu else recipe.model.micro_batch
    parts = {
        "vision tower": new * costs.vision() / ranks,
        "sampling": acting + drawn * costs.sampling(needs.candidates, together) / samplers,
        "scoring": (new + replayed + later) * costs.scoring() / ranks,
    }
    for role in needs.trains:
        parts[f"update: {role}"] = (new + replayed + later * (role == "actor")) * costs.training(role) / ranks
    if needs.online_rl and (recipe.data.train or keeps):  # at most, with its own successes
        imitated = IMITATED + IMITATED * bool(recipe.data.train) + REHEARSED * keeps
        parts["update: actor"] += imitated * new * costs.training("actor") / ranks
    return acting, parts


def _tests(recipe: Recipe) -> tuple[int, int]:
    """How many times the evaluation's episodes are played for the starting policy, and for the final test."""
    options = recipe.eval
    start = options.attempts + (options.attempts if options.decoding == "greedy" else 1)
    return 1 + start * (options.tests == "both"), options.attempts * (options.tests != "none")


def _test(costs: ScreenCosts) -> float:
    """Evaluation samples in the trainer. Tests on files are left out, since their size is not known here."""
    recipe, options, ranks = costs.recipe, costs.recipe.eval, count_ranks(costs.recipe)
    if recipe.needs.offline or not options.episodes:
        return 0
    playing = min(costs.rates.devices, options.episodes)
    model = (costs.vision() + costs.sampling(options.best_of, playing / ranks)) / min(ranks, playing)
    steps = min(EPISODE_STEPS, recipe.tasks.max_steps or EPISODE_STEPS)
    return options.episodes * steps * (model + costs.rates.step / playing)
