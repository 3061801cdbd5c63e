"""Which tasks a run trains, validates and tests on. Their seeds never meet."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Literal

from coach.config.tasks import TasksConfig
from coach.tasks.selecting import FIRST_SEED, SEEDS, select_templates
from coach.tasks.split import Split
from rollout.errors import InputError
from rollout.seeds import derive_seed
from rollout.types import GUARDED, ONE_INSTANCE, Task, Template

Part = Literal["validation", "test"]


class TaskSet:
    def __init__(self, recipe: TasksConfig, templates: Sequence[Template], split: Split | None = None) -> None:
        """A split lists every instance. Without one, each is new."""
        self.split, self._templates = split, {template.name: template for template in templates}
        self.train = select_templates("tasks.train", recipe.train, templates)
        self.eval = select_templates("tasks.eval", recipe.eval, templates) if recipe.eval else self.train
        self.max_steps = {template.name: recipe.max_steps or template.max_steps for template in templates}
        self.train_steps = {
            name: min(steps, max(recipe.train_steps or steps, self._templates[name].min_steps))
            for name, steps in self.max_steps.items()
        }
        self.guarded = True  # False if the run has trained without the device's present guard on its tests
        self._by_default = "train" in map(str.lower, recipe.train)
        self.regimes: dict[Task, str] = {}  # of the split's test instances
        self._seeds: dict[str, list[int]] = {}  # of its training instances
        if split:
            self._follow(split, self.eval if recipe.eval else None)

    def for_training(self, seed: int, iteration: int, count: int) -> list[Task]:
        """Templates take turns."""
        turns = range((iteration - 1) * count, iteration * count)
        return self.instances([self.train[index % len(self.train)] for index in turns], seed, iteration)

    def instances(self, templates: Sequence[str], seed: int, iteration: int) -> list[Task]:
        """One training instance for each of an iteration's templates."""
        tasks, start = [], (iteration - 1) * len(templates)
        places, met = {name: place for place, name in enumerate(self.train)}, Counter[str]()
        for index, name in enumerate(templates):
            if self.split:  # in a row, so that none comes twice while another is left
                own, turn = self._seeds[name], derive_seed(seed, iteration, name) + met[name]
                tasks.append(Task(name, own[turn % len(own)]))
            else:  # cases take turns too, or a short run would never meet some
                cases, drawn = self._templates[name].cases, _training_seed(seed, start + index)
                lap, turn = divmod(len(range(places[name], start, len(places))) + met[name], cases)
                shift = (derive_seed(seed, name, lap) + turn - drawn) % cases
                tasks.append(self._unseen(name, drawn + shift - cases * (drawn + shift >= SEEDS)))
            met[name] += 1
        return tasks

    def any_instance(self, template: str, seed: int) -> Task:
        """One that training may have."""
        if self.split:
            return self.instances([template], seed, 1)[0]
        return self._unseen(template, _training_seed(seed, 0))

    def for_evaluation(self, part: Part, count: int) -> list[Task]:
        """The same tasks for every run, whatever its seed. A test takes a benchmark's own instances first."""
        if self.split:
            return list(self.regimes) if part == "test" else [each.task for each in self.split.validation[:count]]
        tasks, names = [], self.eval if part == "test" else self._for_validation()
        for index in range(count):
            template, turn = self._templates[names[index % len(names)]], index // len(names)
            seed = FIRST_SEED[part] + index % len(names) + turn * _stride(len(names), template.cases)
            if part == "validation":
                tasks.append(self._unseen(template.name, seed))
            else:
                own = template.test_seeds[turn : turn + 1]
                tasks.append(Task(template.name, own[0] if own else seed))
        return tasks

    def _for_validation(self) -> list[str]:
        """It picks the best checkpoint, so it leaves out the tests that training does."""
        names = [name for name in self.eval if name in self.train or self._templates[name].split != ONE_INSTANCE]
        return names or self.eval

    def _follow(self, split: Split, only: Sequence[str] | None) -> None:
        tests = {instance.task: regime for regime, own in split.tests.items() for instance in own}
        if lost := {each.template for each in chain(split.train, split.validation, *split.tests.values())} - set(
            self._templates
        ):
            raise InputError(f"split: has the template {min(lost)}, and the device does not. Use the run's device.")
        self.regimes = {task: regime for task, regime in tests.items() if only is None or task.template in only}
        if not self.regimes:
            raise InputError("tasks.eval: the split tests none of these templates. Remove it, to test on them all.")
        for instance in split.train:
            self._seeds.setdefault(instance.template, []).append(instance.seed)
        self.train, self.eval = list(self._seeds), list(dict.fromkeys(task.template for task in self.regimes))

    def _unseen(self, template: str, seed: int) -> Task:
        while seed in self._templates[template].test_seeds:
            seed += 1
        return Task(template, seed + GUARDED * bool(self._templates[template].held_tests))

    def template(self, task: Task) -> Template:
        return self._templates[task.template]

    def templates(self, names: Sequence[str]) -> list[Template]:
        return [self._templates[name] for name in names]

    def overlap(self, played: Sequence[Task] = ()) -> dict[str, list[str]]:
        """The evaluation templates that are trained on, and those of them whose very `tasks` are.

        Where the device guards its tests, `goals` has the others in which a `played` task may repeat a training goal.
        """
        trained = set(self.train)
        if self._by_default and not self.guarded:  # without the guard, these were in the split `train`
            trained |= {name for name, each in self._templates.items() if each.split == ONE_INSTANCE}
        shared = [name for name in self.eval if name in trained]
        overlap = {"templates": shared, "tasks": [name for name in shared if not self._templates[name].seeded]}
        if self.split or not any(each.held_tests for each in self._templates.values()):
            return overlap
        exposed = {task.template for task in played if not self._is_held(task)}
        return overlap | {"goals": [name for name in shared if name in exposed and name not in overlap["tasks"]]}

    def _is_held(self, task: Task) -> bool:
        template = self.template(task)
        return self.guarded and task.seed in template.test_seeds[: template.held_tests]


def _training_seed(seed: int, number: int) -> int:
    return FIRST_SEED["train"] + derive_seed(seed, number) % (SEEDS - FIRST_SEED["train"])


def _stride(templates: int, cases: int) -> int:
    """Between one template's seeds. With a factor in common, two templates of two cases would each test only one."""
    return next(stride for stride in range(templates, templates + cases + 1) if math.gcd(stride, cases) == 1)


def describe_overlap(overlap: Mapping[str, Sequence[str]], evaluated: int) -> str:
    shared, same, goals = overlap["templates"], overlap["tasks"], overlap.get("goals")
    text = f"{len(shared)} of the {evaluated} evaluation templates are also in tasks.train"
    if not same and not goals:
        return f"{text}, with other {'seeds' if goals is None else 'goals and parameters'}."
    if same:
        text += f". For {len(same)}, a new seed brings no new task, so testing repeats training: {', '.join(same)}"
    return f"{text}. For {len(goals)}, a goal may repeat word for word." if goals else f"{text}."
