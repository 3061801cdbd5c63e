"""Which tasks a run trains, validates and tests on. Their seeds never meet."""

from collections.abc import Mapping, Sequence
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
        self.train_steps = {name: min(steps, recipe.train_steps or steps) for name, steps in self.max_steps.items()}
        self._templates = {template.name: template for template in templates}

    def for_training(self, seed: int, iteration: int, count: int) -> list[Task]:
        """Templates take turns, and every instance is new."""
        first = FIRST_SEED["train"]
        return [
            self._unseen(self.train[index % len(self.train)], first + derive_seed(seed, index) % (_SEEDS - first))
            for index in range((iteration - 1) * count, iteration * count)
        ]

    def for_evaluation(self, split: Split, count: int) -> list[Task]:
        """The same tasks for every run, whatever its seed. A test takes a benchmark's own instances first."""
        tasks = []
        for index in range(count):
            template, turn = self._templates[self.eval[index % len(self.eval)]], index // len(self.eval)
            own = template.test_seeds[turn : turn + 1] if split == "test" else ()
            tasks.append(Task(template.name, own[0] if own else FIRST_SEED[split] + index))
        return tasks

    def _unseen(self, template: str, seed: int) -> Task:
        while seed in self._templates[template].test_seeds:
            seed += 1
        return Task(template, seed)

    def templates(self, names: Sequence[str]) -> list[Template]:
        return [self._templates[name] for name in names]

    def overlap(self) -> dict[str, list[str]]:
        """The evaluation templates that are trained on, and those of them whose very tasks are."""
        shared = [name for name in self.eval if name in self.train]
        return {"templates": shared, "tasks": [name for name in shared if not self._templates[name].seeded]}


def describe_overlap(overlap: Mapping[str, Sequence[str]], evaluated: int) -> str:
    shared, same = overlap["templates"], overlap["tasks"]
    text = f"{len(shared)} of the {evaluated} evaluation templates are also in tasks.train"
    if not same:
        return f"{text}, with other seeds."
    return f"{text}. For {len(same)}, a new seed brings no new task, so testing repeats training: {', '.join(same)}."


def _select(key: str, patterns: Sequence[str], templates: Sequence[Template]) -> list[str]:
    chosen: list[str] = []
    for pattern in map(str.lower, patterns):
        # Wildcards pass over tours and practice, which are only for demonstrations.
        matches = [
            t.name
            for t in templates
            if pattern in (t.split.lower(), t.name.lower())
            or (t.split not in ("tour", "practice") and fnmatchcase(t.name.lower(), pattern))
        ]
        if not matches:
            known = {name for template in templates for name in (template.name, template.split)}
            raise InputError(f'{key}: the device has no template or split "{pattern}". {suggest(pattern, known)}')
        chosen += matches
    return list(dict.fromkeys(chosen))
