"""Which tasks a run trains, validates and tests on. Their seed ranges never meet."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from coach.schema import Tasks
from rollout.errors import InputError, suggest
from rollout.seeds import derive_seed
from rollout.types import Task, Template

Split = Literal["validation", "test"]

FIRST_SEED = {"validation": 0, "test": 1_000_000, "train": 2_000_000}
_SEEDS = 2**31  # what every device's generator accepts


class TaskSet:
    def __init__(self, recipe: Tasks, templates: Sequence[Template]) -> None:
        self.train = _select("tasks.train", recipe.train, templates)
        self.eval = _select("tasks.eval", recipe.eval, templates) if recipe.eval else self.train
        self.max_steps = {template.name: recipe.max_steps or template.max_steps for template in templates}

    def for_training(self, seed: int, iteration: int, count: int) -> list[Task]:
        """Templates take turns, and every instance is new."""
        first = FIRST_SEED["train"]
        return [
            Task(self.train[index % len(self.train)], first + derive_seed(seed, index) % (_SEEDS - first))
            for index in range((iteration - 1) * count, iteration * count)
        ]

    def for_evaluation(self, split: Split, count: int) -> list[Task]:
        """The same tasks for every run, whatever its seed."""
        return [Task(self.eval[index % len(self.eval)], FIRST_SEED[split] + index) for index in range(count)]


def _select(key: str, patterns: Sequence[str], templates: Sequence[Template]) -> list[str]:
    chosen: list[str] = []
    for pattern in map(str.lower, patterns):
        # Wildcards pass over tours, which have nothing to achieve.
        matches = [
            t.name
            for t in templates
            if pattern in (t.split, t.name.lower()) or (t.split != "tour" and fnmatchcase(t.name.lower(), pattern))
        ]
        if not matches:
            known = {name for template in templates for name in (template.name, template.split)}
            raise InputError(f'{key}: the device has no template or split "{pattern}". {suggest(pattern, known)}')
        chosen += matches
    return list(dict.fromkeys(chosen))
