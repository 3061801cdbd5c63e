"""Where a recipe's demonstrations come from: its files, or its device's demonstrator."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

from coach.collection.devices import format_needs_elements
from coach.config.schema import Recipe
from coach.config.tasks import DataConfig
from coach.distributed.ranks import Ranks
from coach.tasks.drawing import open_tasks
from coach.tasks.taskset import TaskSet
from rollout.actions import AskUser, Finish, OpenApp
from rollout.data import Demonstration, Shown, read_demonstrations
from rollout.devices import ANDROID, load_device
from rollout.devices.base import Teacher, ask_for_elements
from rollout.errors import InputError, suggest
from rollout.io.documents import plain_key
from rollout.seeds import chance
from rollout.types import Screen, Task
from rollout.users import exchange

VOCABULARY = 2000


class DemonstrationSet(Protocol):
    def train(self) -> Iterator[Demonstration]: ...

    def test(self) -> Iterator[Demonstration]: ...

    def regime(self, demonstration: Demonstration) -> str: ...

    def vocabulary(self) -> Sequence[str]:
        """The words that an untrained tiny model should have as single tokens."""


class Files:
    def __init__(self, data: DataConfig, limit: int) -> None:
        self.data, self.limit = data, limit

    def train(self) -> Iterator[Demonstration]:
        return self._read("train", self.data.train, held=None if self.data.test else False)

    def test(self) -> Iterator[Demonstration]:
        own = self._read("test", self.data.test, None) if self.data.test else self._read("train", self.data.train, True)
        return islice(own, self.limit)

    def regime(self, demonstration: Demonstration) -> str:
        return ""

    def vocabulary(self) -> Sequence[str]:
        steps = (shown for each in islice(self.train(), 1000) for shown in each.steps)
        return frequent_words(f"{shown.instruction} {shown.thought}" for shown in steps)

    def _read(self, key: str, files: Sequence[str], held: bool | None) -> Iterator[Demonstration]:
        """Episodes are held out by their goal, so that none which says the same is trained on."""
        wanted, seen, found = set(map(plain_key, self.data.apps)), set(), False
        for each in chain.from_iterable(read_demonstrations(file, self.data.images) for file in files):
            seen |= (names := set(map(plain_key, filter(None, (each.category, app_of(each))))))
            goal = " ".join(each.steps[0].instruction.casefold().split()) or each.name
            if (names & wanted or not wanted) and held in (None, chance("test", goal) < self.data.test_share):
                found = True
                yield each
        if wanted and not wanted & seen:
            fix = suggest(self.data.apps[0], seen) if seen else 'Give its rows an "app" or a "category".'
            raise InputError(f"data.apps: data.{key} has no episode of {', '.join(self.data.apps)}. {fix}")
        if not found:
            use = (
                "" if held is None else f" to {'test' if held else 'train'} on, at a share of {self.data.test_share:g}"
            )
            raise InputError(f"data.{key}: has no episode{use}. Add more, or change data.test_share or data.test.")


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
        yield Files(recipe.data, recipe.eval.episodes)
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
