"""Where a recipe's demonstrations come from: its files, or its device's demonstrator."""

import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from coach.collection.devices import format_needs_elements
from coach.config.schema import RECIPE_VERSION, Recipe
from coach.config.tasks import DataConfig
from coach.datasets.holding import describe_held, held_by_chance, hold_out_episodes
from coach.datasets.runs import files_of, holds_episodes, read_successes
from coach.distributed.ranks import Ranks
from coach.tasks.drawing import open_tasks
from coach.tasks.taskset import TaskSet
from rollout.actions import AskUser, Finish, OpenApp
from rollout.data import Demonstration, Shown
from rollout.data.androidcontrol import read_demonstration_files
from rollout.data.wording import app_key
from rollout.devices import ANDROID, load_device
from rollout.devices.base import Teacher, ask_for_elements
from rollout.errors import InputError, Problems, suggest
from rollout.types import Screen, Task
from rollout.users import exchange

VOCABULARY = 2000
TRAINED_ON = "goals trained on"  # the regime of such a test


class DemonstrationSet(Protocol):
    def train(self) -> Iterator[Demonstration]: ...

    def test(self) -> Iterator[Demonstration]: ...

    def regime(self, demonstration: Demonstration) -> str: ...

    def vocabulary(self) -> Sequence[str]:
        """The words that an untrained tiny model should have as single tokens."""


@dataclass(frozen=True)
class _Outline:
    """An episode without its steps."""

    goal: str
    has_elements: bool
    apps: frozenset[str]


class Files:
    def __init__(self, data: DataConfig, limit: int, version: int = RECIPE_VERSION) -> None:
        """`version` is the recipe's. A run keeps the hold-out that it began with."""
        self.data, self.limit, self.version = data, limit, version

    def train(self) -> Iterator[Demonstration]:
        numbers = set(range(len(self._goals("train")))) - self._held
        if not numbers:
            raise self._too_few("train")
        return self._read("train", numbers)

    def test(self) -> Iterator[Demonstration]:
        if self.data.test:
            return islice(self._read("test", range(len(self._goals("test")))), self.limit)
        if not self._held:
            raise self._too_few("test")
        return islice(self._read("train", self._held), self.limit)

    def regime(self, demonstration: Demonstration) -> str:
        return TRAINED_ON if not self.data.test and _outline(demonstration).goal in self._trained else ""

    def vocabulary(self) -> Sequence[str]:
        steps = (shown for each in islice(self.train(), 1000) for shown in each.steps)
        return frequent_words(f"{shown.instruction} {shown.thought}" for shown in steps)

    def describe(self) -> str:
        """What is tested on. It checks every row of every file."""
        if not self.data.test:
            return describe_held(self._goals("train"), self._held)
        problems, goals = Problems(), {}
        for key in ("train", "test"):
            with problems.noted():
                goals[key] = self._goals(key)
        problems.report()
        seen = sum(goal in self._trained for goal in goals["test"])
        return f"data.test has {len(goals['test']):,} demonstrations, {seen:,} of them with a goal that is trained on."

    def lacking_elements(self) -> str | None:
        """A file or run with an episode that has none."""
        for name in (*self.data.train, *self.data.test):
            if not all(each.has_elements for each in _outlines((name,), self.data.images, (_stamp(name),))):
                return name
        return None

    @cached_property
    def _held(self) -> set[int]:
        draw = held_by_chance if self.version == 1 else hold_out_episodes
        return set() if self.data.test else draw(self._goals("train"), self.data.test_share)

    @cached_property
    def _trained(self) -> set[str]:
        return {goal for number, goal in enumerate(self._goals("train")) if number not in self._held}

    def _goals(self, key: str) -> list[str]:
        """Of each episode of the wanted apps."""
        files = tuple(getattr(self.data, key))
        outlines = _outlines(files, self.data.images, tuple(map(_stamp, files)))
        if goals := [each.goal for each in outlines if self._is_wanted(each)]:
            return goals
        if not self.data.apps:
            raise InputError(f"data.{key}: has no episode. Are these the right files?")
        seen = {app for each in outlines for app in each.apps}
        fix = suggest(self.data.apps[0], seen) if seen else 'Give its rows an "app" or a "category".'
        raise InputError(f"data.apps: data.{key} has no episode of {', '.join(self.data.apps)}. {fix}")

    def _read(self, key: str, numbers: Container[int]) -> Iterator[Demonstration]:
        wanted = (
            each for each in _read_all(getattr(self.data, key), self.data.images) if self._is_wanted(_outline(each))
        )
        return (each for number, each in enumerate(wanted) if number in numbers)

    def _is_wanted(self, outline: _Outline) -> bool:
        return not self.data.apps or not set(map(app_key, outline.apps)).isdisjoint(map(app_key, self.data.apps))

    def _too_few(self, use: str) -> InputError:
        share = self.data.test_share
        off = ". To train on all with no test, set data.test_share=0" * bool(share)
        return InputError(
            f"data.train: has no episode to {use} on, at a share of {share:g}. "
            f"Add more, or change data.test_share or data.test{off}."
        )


@lru_cache(maxsize=256)  # each stage opens its files several times
def _outlines(files: tuple[str, ...], images: str | None, stamps: object) -> list[_Outline]:
    return list(map(_outline, _read_all(files, images, pixels=False)))


def _read_all(names: Sequence[str], images: str | None, pixels: bool = True) -> Iterator[Demonstration]:
    """Files, and then runs."""
    for folder in (path for path in map(Path, names) if path.is_dir() and not holds_episodes(path)):
        raise InputError(f"{folder}: has kept no episodes. Name a file, or a folder that train, play or record wrote.")
    files = [name for name in names if not os.path.isdir(name)]
    yield from (each for _, each in read_demonstration_files(files, images, pixels))
    yield from (each for name in names if os.path.isdir(name) for each in read_successes(Path(name)))


def _stamp(file: str | Path) -> object:
    if os.path.isdir(file):
        return tuple(map(_stamp, files_of(Path(file))))
    return os.path.isfile(file) and ((status := os.stat(file)).st_size, status.st_ctime_ns)


def _outline(each: Demonstration) -> _Outline:
    goal = " ".join(each.steps[0].instruction.casefold().split()) or each.name
    return _Outline(
        goal,
        any(step.elements for step in each.steps),
        frozenset(map(str.lower, filter(None, (each.category, app_of(each))))),
    )


def to_imitate(recipe: Recipe) -> Files:
    """Beside online RL, whose tests are on the device, so none is held out."""
    return Files(recipe.data.model_copy(update={"test_share": 0}), 0)


class Demonstrator:
    def __init__(self, recipe: Recipe, device: Any, tasks: TaskSet) -> None:
        self.recipe, self.device, self.tasks, self._regimes = recipe, device, tasks, dict[str, str]()

    def train(self) -> Iterator[Demonstration]:
        tasks = self.tasks.for_training(self.recipe.seed, 1, self.recipe.data.episodes)
        return map(self._demonstrate, dict.fromkeys(tasks))

    def test(self) -> Iterator[Demonstration]:
        return map(self._demonstrate, self.tasks.for_evaluation("test", self.recipe.eval.episodes))

    def regime(self, demonstration: Demonstration) -> str:
        return self._regimes[demonstration.name]

    def vocabulary(self) -> Sequence[str]:
        return self.device.vocabulary()

    def _demonstrate(self, task: Task) -> Demonstration:
        seen, steps, name = self.device.reset(task), list[Shown](), f"{task.template}:{task.seed}"
        dialogue = ""
        while len(steps) < self.tasks.max_steps[task.template]:
            move = self.device.lesson(False).moves[0]
            instruction, screen = seen.instruction + dialogue, Screen.of(seen.screenshot)
            steps.append(
                Shown("", instruction, screen, move.thought, move.action, move.box, tuple(seen.elements or ()))
            )
            if isinstance(move.action, AskUser):
                dialogue += exchange(move.action.question, seen.unsaid)
            if (seen := self.device.step(move.action)).done or isinstance(move.action, Finish):
                break
        self._regimes[name] = self.tasks.regimes.get(task, "")
        return Demonstration(name, tuple(steps), self.tasks.template(task).app.partition(";")[0])


@contextmanager
def open_demonstrations(recipe: Recipe, split_file: Path, ranks: Ranks) -> Iterator[DemonstrationSet]:
    if recipe.data.train:
        yield Files(recipe.data, recipe.eval.episodes, recipe.version)
        return
    with open_demonstrator(recipe) as device:

        def ask(tasks: Sequence[Task]) -> list[str]:
            return [device.reset(task).instruction for task in tasks]

        yield Demonstrator(recipe, device, open_tasks(recipe, device.templates(), ask, split_file, ranks))


@contextmanager
def open_demonstrator(recipe: Recipe) -> Iterator[Any]:
    """The recipe's device, in this process."""
    refusal = InputError(
        f"data.train: {recipe.algorithm.name} needs demonstrations, and the device {recipe.device.name} gives none "
        "here. Name files of them in data.train."
    )
    if recipe.device.name in ANDROID:  # not worth taking a real phone to find out
        raise refusal
    with closing(load_device(recipe.device.name, recipe.device.args)) as device:
        if not isinstance(device, Teacher):
            raise refusal
        ask_for_elements(device, format_needs_elements(recipe))
        yield device


def app_of(demonstration: Demonstration) -> str:
    """The one that its file names, or else the first that it opens."""
    opened = (shown.action.name for shown in demonstration.steps if isinstance(shown.action, OpenApp))
    return demonstration.app or next(opened, "")


def frequent_words(texts: Iterable[str]) -> list[str]:
    words = Counter(word for text in texts for word in re.findall(r"\w+", text.lower()))
    return sorted(word for word, _ in words.most_common(VOCABULARY))
