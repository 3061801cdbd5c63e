"""Puts a run together from a recipe: checks, folder, devices, models, trainer."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from coach.agent import build_agent
from coach.evaluation import Report, evaluate_policy
from coach.exporting import open_checkpoint
from coach.preflight import preflight
from coach.recipe import SUFFIXES, find_recipe, load_recipe
from coach.runs import Run, find_checkpoint
from coach.schema import Recipe
from coach.starting import place_model
from coach.tasks import Split, TaskSet
from coach.trainer import Trainer
from prm.learned import LearnedPRM
from rollout.devices import Device, check_device, load_device
from rollout.errors import InputError

log = logging.getLogger(__name__)


def train_run(recipe: Recipe, out: Path, should_stop: Callable[[], bool] = lambda: False) -> dict[str, Any]:
    """Trains into `out`, or resumes there, and returns the summary."""
    run = Run(out)
    prm = preflight(recipe, run)
    with run.claim(recipe):
        start = recipe.model.name
        if start.endswith(SUFFIXES) and not run.own_model.is_dir():
            log.info("Training the starting model from %s", start)
            summary = train_run(load_recipe(start), run.start, should_stop)
            if not summary["finished"]:
                return summary
            start = str(run.start)
        with open_devices(recipe) as devices:
            if not run.own_model.is_dir():
                place_model(recipe, start, devices[0], run.own_model)
            agent = build_agent(recipe, run.model(recipe))
            if recipe.uses_learned_prm:
                prm = LearnedPRM(agent.scorers["prm"])
            if checkpoint := run.latest():
                log.info("Resuming from %s", checkpoint)
            return Trainer(recipe, run, agent, devices, prm).train(should_stop)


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
        devices = stack.enter_context(open_devices(recipe))
        tasks = TaskSet(recipe.tasks, devices[0].templates())
        check_device(devices[0], tasks.for_evaluation(split, 1)[0])
        if agent is None:
            scratch = Run(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            place_model(recipe, recipe.model.name, devices[0], scratch.own_model)
            agent = build_agent(recipe, scratch.model(recipe), policy_only=True)
        report = evaluate_policy(
            agent.policy, devices, tasks, split, recipe.eval.episodes, recipe.eval.decoding, recipe.seed
        )
    return report | {
        "model": recipe.model.name,
        "checkpoint": checkpoint and str(checkpoint),
        "device": recipe.device.model_dump(),
        "format": recipe.format.model_dump(),
        "max_pixels": agent.backbone.max_pixels,
        "max_steps": {name: tasks.max_steps[name] for name in tasks.eval},
        "temperature": recipe.collection.temperature,
    }


@contextmanager
def open_devices(recipe: Recipe) -> Iterator[list[Device]]:
    with ExitStack() as stack:
        options = recipe.device
        yield [stack.enter_context(closing(load_device(options.name, options.args))) for _ in range(options.count)]
