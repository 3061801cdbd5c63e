"""Evaluates a run, one of its checkpoints, or the untrained starting model of a recipe."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from coach.agent.agent import Agent
from coach.agent.serving import try_served
from coach.checks.preflight import check_evaluation, try_devices
from coach.collection.asking import ask_fleet, pool_vocabulary
from coach.collection.devices import format_needs_elements, open_pool
from coach.collection.fleet import Fleet
from coach.collection.journal import Journal
from coach.collection.judging import open_judge, open_user, try_judge, try_user
from coach.config.fields import dotted, under
from coach.config.rewards import self_grading_warning
from coach.config.schema import RESUMABLE, Recipe
from coach.datasets.demonstrations import open_demonstrations
from coach.datasets.examples import spill
from coach.distributed.ranks import ALONE
from coach.evaluation.history import trained_under_guard
from coach.evaluation.policy import evaluate_policy
from coach.evaluation.steps import evaluate_steps
from coach.evaluation.tallies import Report
from coach.grounding.routing import try_grounders
from coach.recipe.loading import load_recipe
from coach.storage.contents import contents
from coach.storage.evaluations import StoredEvaluation, settings_in_force
from coach.storage.exporting import load_trained
from coach.storage.inputs import changed_inputs, task_inputs
from coach.storage.origins import Origin, trained_templates
from coach.storage.provenance import describe_code, describe_model
from coach.storage.runs import STATE_FILE, Run, iteration_of
from coach.storage.starting import starting_agent
from coach.tasks.drawing import open_tasks
from coach.tasks.selecting import select_templates
from coach.tasks.taskset import Part, TaskSet
from prm.plugins import trial_state
from rollout.errors import InputError
from rollout.llm.meter import metering
from rollout.seeds import derive_seed


@dataclass
class Target:
    recipe: Recipe
    scratch: Run
    split_file: Path
    trained: Agent | None = None
    checkpoint: Path | None = None
    trained_yet: bool = True  # False while `trained` still has the run's starting weights
    stored: StoredEvaluation | None = None
    trained_on: Sequence[str] = ()  # the run's, where the recipe may now name others
    run: Run | None = None

    def agent(self, vocabulary: Callable[[], Sequence[str]]) -> Agent:
        if self.trained:
            return self.trained
        recipe, agent = self.recipe, starting_agent(self.recipe, self.scratch, vocabulary)
        if recipe.eval.best_of > 1 and "critic" not in agent.backbone.source.saved:
            raise InputError(f"eval.best_of: {recipe.model.name} comes with no critic. Evaluate a run instead.")
        if recipe.eval.best_of > 1 and recipe.model.fresh_critic:
            raise InputError("eval.best_of: model.fresh_critic leaves the critic untrained. Evaluate a run instead.")
        return agent

    def journal(self, *purpose: object) -> Journal:
        """Only the same command finds it. It is not in the run's folder, which may be another's."""
        settings = {key: value for key, value in dotted(self.recipe.model_dump()).items() if not under(key, RESUMABLE)}
        name = derive_seed(
            json.dumps([settings, contents(self.recipe), self.recipe.device.addresses, *purpose], default=str)
        )
        return Journal(user_cache_path("android-coach") / "evaluations" / f"{name:016x}")

    def weights(self) -> object:
        if self.checkpoint:
            return self.checkpoint.resolve(), (self.checkpoint / STATE_FILE).stat().st_mtime_ns, self.trained_yet
        return self.recipe.model.base_url or describe_model(self.scratch.model(self.recipe))


def evaluate_origin(origin: Origin, part: Part) -> Report:
    """A run's evaluation is stored with it."""
    recipe, run, checkpoint = origin.recipe, origin.run, origin.checkpoint
    if run is None:
        check_evaluation(recipe)
    iteration = iteration_of(checkpoint) if checkpoint else None
    with open_target(origin) as target:
        if run and iteration is not None and os.access(run.folder, os.W_OK):
            name = f"{part}-{target.journal(part).folder.name[-6:]}"
            target.stored = StoredEvaluation.of(run, recipe, iteration, name).anew()
        agent, report = _on_steps(target, part) if recipe.on_steps else evaluate_on_devices(target, part)
        weights = describe_model((run or target.scratch).weights(recipe))
    report["inputs"] = inputs = contents(recipe) | report.get("inputs", {})
    warnings = [checkpoint and self_grading_warning(dotted(recipe.model_dump()))]
    if run and (changed := changed_inputs(run, inputs)):
        warnings.append(f"These are not as they were in training: {', '.join(changed)}.")
    if recipe.split.used and target.trained_on:
        warnings.append("This is not the run's own split, so its regimes may hold what the run has trained on.")
    report |= settings_in_force(recipe) | {
        "warnings": list(filter(None, warnings)),
        "model": recipe.model.name,
        "weights": weights,
        "checkpoint": checkpoint and str(checkpoint),
        "iteration": iteration,
        "code": describe_code(),
        "max_pixels": agent.backbone.max_pixels,
        "temperature": recipe.collection.temperature,
    }
    if target.stored:
        target.stored.finish(report)
    return report | {"stored": target.stored and str(target.stored.folder)}


@contextmanager
def open_target(origin: Origin) -> Iterator[Target]:
    recipe, run = origin.recipe, origin.run
    with tempfile.TemporaryDirectory() as folder:
        scratch = Run(Path(folder))
        if run is None:
            yield Target(recipe, scratch, scratch.split_file)
            return
        stored = load_recipe(run.recipe_file)
        same = (stored.split, stored.tasks.train) == (recipe.split, recipe.tasks.train) and run.split_file.exists()
        target = Target(recipe, scratch, (run if same else scratch).split_file, load_trained(origin), origin.checkpoint)
        target.trained_on = () if same or (stored.on_steps and stored.data.train) else trained_templates(run)
        target.run = run
        yield target


def _on_steps(target: Target, part: Part) -> tuple[Agent, Report]:
    if part != "test":
        raise InputError(f"--split {part}: demonstrations have only a test. Name other files with data.test=FILE.")
    try_grounders(target.recipe.grounder, trial_state())
    with open_demonstrations(target.recipe, target.split_file, ALONE) as source:
        tests, agent = spill(source.test(), target.scratch.folder), target.agent(source.vocabulary)
        return agent, evaluate_steps(agent, tests, source.regime)


def evaluate_on_devices(target: Target, part: Part) -> tuple[Agent, Report]:
    recipe = target.recipe
    with ExitStack() as stack:
        meter = stack.enter_context(metering(*recipe.budget.judge_caps))
        lockstep, elements, user = recipe.collection.lockstep, format_needs_elements(recipe), open_user(recipe.user)
        pool = stack.enter_context(open_pool(recipe.device, lockstep=lockstep, elements=elements, user=user))
        fleet, resets = Fleet(pool, meter=meter), target.journal("split", task_inputs(pool.templates))
        first = try_devices(recipe, pool, TaskSet(recipe.tasks, pool.templates).for_evaluation(part, 1)[0])
        tasks = open_tasks(recipe, pool.templates, partial(ask_fleet, fleet, resets), target.split_file, ALONE)
        with suppress(InputError):  # another device has none of them
            if target.trained_on:
                tasks.train = select_templates("tasks.train", target.trained_on, pool.templates)
        tasks.guarded = target.run is None or trained_under_guard(target.run, pool.templates)
        try_judge(*recipe.grading, tasks.templates(tasks.eval))
        try_grounders(recipe.grounder, first)
        try_user(recipe.user)
        if recipe.served:
            try_served(recipe, first)
        agent = target.agent(partial(pool_vocabulary, pool))
        journal = target.journal(part, target.weights(), task_inputs(pool.templates))
        report = evaluate_policy(
            agent, fleet, tasks, part, recipe.eval, recipe.seed, open_judge(*recipe.grading), journal, target.stored
        )
    journal.clear()
    resets.clear()
    max_steps = {name: tasks.max_steps[name] for name in report["templates"]}
    report["inputs"] = task_inputs(tasks.templates(list(max_steps)))
    return agent, report | {"judge_usage": meter.read(), "device": recipe.device.model_dump(), "max_steps": max_steps}
