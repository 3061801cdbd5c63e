"""Puts a run together from a recipe: checks, folder, devices, models, trainer."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from coach.agent import Agent, Servers, build_agent
from coach.cluster.fleet import Fleet
from coach.cluster.joining import join_ranks
from coach.devices import open_pool
from coach.evaluation import Report, evaluate_policy
from coach.exporting import open_checkpoint
from coach.grading import self_grading_warning
from coach.judging import open_judge, try_judge
from coach.offline import OfflineTrainer, label_words, open_training_labels
from coach.preflight import check_evaluation, preflight, try_devices
from coach.provenance import record_provenance
from coach.ranks import Ranks
from coach.recipe import SUFFIXES, find_recipe, load_recipe
from coach.rewards import build_rewards
from coach.runs import Run, find_checkpoint
from coach.samplers import start_samplers
from coach.schema import OfflinePRM, Recipe
from coach.settings import dotted
from coach.sglang.sampler import open_sglang
from coach.starting import place_model
from coach.tasks import Split, TaskSet
from coach.trainer import Trainer
from prm.learned import LearnedPRM
from prm.llm.meter import METER
from rollout.devices.base import Device, Teacher
from rollout.errors import InputError
from rollout.pool import Pool

SERVER_BATCHES = 64  # that may wait for SGLang at once, so that no screen waits for another's reply

log = logging.getLogger(__name__)


def train_run(recipe: Recipe, out: Path, should_stop: Callable[[], bool] = lambda: False) -> dict[str, Any]:
    """Trains into `out`, or resumes there, and returns the summary."""
    with join_ranks(recipe, out) as ranks:
        return train_on(ranks, recipe, Run(out), should_stop)


def train_on(ranks: Ranks, recipe: Recipe, run: Run, should_stop: Callable[[], bool]) -> dict[str, Any]:
    plugins = preflight(recipe, run, ranks=ranks)
    with ExitStack() as stack:
        ranks.once(lambda: stack.enter_context(run.claim(recipe)))
        start = recipe.model.name
        if start.endswith(SUFFIXES) and not run.own_model.is_dir():
            log.info("Training the starting model from %s", start)
            summary = train_on(ranks, load_recipe(start), Run(run.start), should_stop)
            if not summary["finished"]:
                return summary
            start = str(run.start)
            METER.reset(recipe.budget.judge_tokens, recipe.budget.judge_cost)
        if checkpoint := run.latest():
            log.info("Resuming from %s", checkpoint)
        if isinstance(recipe.algorithm, OfflinePRM):
            labels = open_training_labels(recipe.algorithm)
            agent = _start_agent(recipe, run, start, partial(label_words, labels), ranks)
            return OfflineTrainer(recipe, recipe.algorithm, run, agent, labels).train(should_stop)
        options = recipe.collection
        batches = SERVER_BATCHES if recipe.sglang.used else max(1, options.copies)
        pool = stack.enter_context(open_pool(recipe.device, options.lockstep, samplers=batches, ranks=ranks))
        agent = _start_agent(recipe, run, start, partial(_vocabulary, pool), ranks)
        if recipe.sglang.used:
            with agent.whole("actor"):
                agent.servers = Servers(stack.enter_context(open_sglang(recipe, run, agent.policy, ranks)))
        samplers = stack.enter_context(start_samplers(recipe, run.model(recipe)))
        learned = LearnedPRM(agent.scorers["prm"]) if recipe.uses_learned_prm else None
        rewards = build_rewards(recipe, plugins, learned) if recipe.is_rl else None
        return Trainer(recipe, run, agent, pool, rewards, samplers).train(should_stop)


def _start_agent(recipe: Recipe, run: Run, start: str, vocabulary: Callable[[], Sequence[str]], ranks: Ranks) -> Agent:
    ranks.once(lambda: None if run.own_model.is_dir() else place_model(recipe, start, vocabulary, run.own_model))
    agent = build_agent(recipe, run.model(recipe), ranks=ranks)
    ranks.once(lambda: record_provenance(run, run.model(recipe)))  # after loading, which fetches a hub model
    return agent


def evaluate_target(target: str, overrides: Sequence[str] = (), split: Split = "test") -> Report:
    """Evaluates a run, one of its checkpoints, or the untrained starting model of a recipe."""
    with ExitStack() as stack:
        agent, checkpoint = None, None
        if find_checkpoint(Path(target)):
            recipe, agent, checkpoint = open_checkpoint(Path(target), overrides)
        elif Path(target).is_dir():
            raise InputError(
                f"{target}: is not a run. To evaluate a model folder, give a recipe and model.name={target}"
            )
        else:
            recipe = load_recipe(
                find_recipe(target, Path(), f"{target}: there is no run of that name, and "), overrides
            )
            if recipe.model.name.endswith(SUFFIXES):
                raise InputError(f"model.name: {recipe.model.name} has to be trained first. Evaluate the run's folder.")
        if not recipe.eval.episodes:
            raise InputError("eval.episodes: is 0, so there is nothing to measure. Add eval.episodes=200.")
        if agent is None:
            check_evaluation(recipe)
        pool = stack.enter_context(open_pool(recipe.device, recipe.collection.lockstep))
        tasks = TaskSet(recipe.tasks, pool.templates)
        try_devices(recipe, pool, tasks.for_evaluation(split, 1)[0])
        METER.reset(recipe.budget.judge_tokens, recipe.budget.judge_cost)
        try_judge(*recipe.grading, tasks.templates(tasks.eval))
        if agent is None:
            scratch = Run(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            place_model(recipe, recipe.model.name, partial(_vocabulary, pool), scratch.own_model)
            agent = build_agent(recipe, scratch.model(recipe), policy_only=True)
            if recipe.eval.best_of > 1 and "critic" not in agent.backbone.source.saved:
                raise InputError(f"eval.best_of: {recipe.model.name} comes with no critic. Evaluate a run instead.")
        options, grader = recipe.eval, open_judge(*recipe.grading)
        report = evaluate_policy(
            agent, Fleet(pool), tasks, split, options.episodes, options.decoding, recipe.seed, options.best_of, grader
        )
    warning = checkpoint and self_grading_warning(dotted(recipe.model_dump()))
    return report | {
        "warnings": [warning] if warning else [],
        "judge_usage": METER.read(),
        "model": recipe.model.name,
        "checkpoint": checkpoint and str(checkpoint),
        "device": recipe.device.model_dump(),
        "format": recipe.format.model_dump(),
        "max_pixels": agent.backbone.max_pixels,
        "max_steps": {name: tasks.max_steps[name] for name in tasks.eval},
        "temperature": recipe.collection.temperature,
    }


def _vocabulary(pool: Pool) -> Sequence[str]:
    def ask(device: Device) -> Sequence[str]:
        return device.vocabulary() if isinstance(device, Teacher) else ()

    (words,) = pool.on_each(lambda seat: seat.call("reset", ask), limit=1).values()
    return words
