"""Gives a run its tasks, with the split that it saved or a new one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from coach.cluster.fleet import Fleet
from coach.journal import Journal
from coach.ranks import Ranks
from coach.schema import Recipe
from coach.splits.drawing import Ask, draw_split
from coach.splits.holding import hold_out
from coach.splits.split import Split, read_split, write_split
from coach.tasks import TaskSet
from rollout.errors import DeviceFault
from rollout.pool import Job
from rollout.types import Episode, Task, Template

log = logging.getLogger(__name__)


def open_tasks(recipe: Recipe, templates: Sequence[Template], ask: Ask, file: Path, ranks: Ranks) -> TaskSet:
    if not recipe.split.used:
        return TaskSet(recipe.tasks, templates)
    if not ranks.once(file.exists):
        log.info("Drawing the split, at one reset for each instance.")
        drawn = draw_split(recipe.split, hold_out(recipe.split, recipe.tasks.train, templates), ask)
        ranks.once(partial(write_split, drawn, file))
        log.info(describe_split(drawn))
    return TaskSet(recipe.tasks, templates, ranks.once(partial(read_split, file)))


def describe_split(split: Split) -> str:
    parts = {"training": split.train} | {f"the {regime} test": own for regime, own in split.tests.items()}
    sizes = [f"{name} has {len(own)} of {len({i.template for i in own})} templates" for name, own in parts.items()]
    untested = f" These have nothing unseen to say, so they are not tested: {', '.join(split.untested)}."
    return f"Instances: {', '.join(sizes)}.{untested * bool(split.untested)}"


def ask_fleet(fleet: Fleet, journal: Journal, tasks: Sequence[Task]) -> list[str]:
    """Resets the devices to each task. The journal keeps the answers, since thousands of resets take an hour."""
    keys = {task: f"says {task.template} {task.seed}" for task in tasks}

    def keep(tries: list[Episode]) -> list[Episode]:
        if state := tries[-1].last_state:
            journal.add(keys[tries[-1].task], state.instruction)
        return [replace(episode, last_state=None) for episode in tries]

    known = journal.read()
    played = fleet.collect([Job(task, 0, lambda turns: [], 0, keep) for task in tasks if keys[task] not in known])
    known = journal.read()
    if failed := next((tries[-1] for tries in played if keys[tries[-1].task] not in known), None):
        fix = f"Repair the device, or start a new run with {failed.task.template} in split.leave_out"
        raise fleet.ranks.agree(DeviceFault(f"{failed.task.template} cannot be reset: {failed.fault}. {fix}"))
    return [known[keys[task]] for task in tasks]
