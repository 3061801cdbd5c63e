"""Gives a run its tasks, with the split that it saved or a new one."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from coach.config.schema import Recipe
from coach.distributed.ranks import Ranks
from coach.tasks.drawing import Ask, draw_split
from coach.tasks.holding import hold_out
from coach.tasks.split import Split, read_split, write_split
from coach.tasks.taskset import TaskSet
from rollout.types import Template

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
