"""What an app is declared with: pages of controls, their effects, and tasks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

Data = dict[str, Any]

TYPED = "\0typed"  # in an effect, stands for the text in the page's field


@dataclass(frozen=True)
class Open:
    screen: str
    args: tuple[str, ...]


@dataclass(frozen=True)
class Put:
    """Sets the value at a path in the app's data. None deletes it."""

    path: tuple[str, ...]
    value: Any


@dataclass(frozen=True)
class Close:
    pages: int = 1


Effect = Open | Put | Close


@dataclass(frozen=True)
class Control:
    word: str
    tap: Sequence[Effect] = ()
    hold: Sequence[Effect] = ()
    value: str | bool | None = None  # shown at the end of a row


@dataclass(frozen=True)
class Page:
    title: str
    rows: Sequence[Control] = ()
    buttons: Sequence[Control] = ()  # up to three; a tab's page shows the tabs here
    corner: Control | None = None
    field: bool = False  # a focused text field, which also filters the rows
    dialog: bool = False


def go(screen: str, *args: str) -> list[Effect]:
    return [Open(screen, args)]


def picker(title: str, options: Iterable[str], effects: Callable[[str], Sequence[Effect]]) -> Page:
    return Page(title, [Control(option, effects(option)) for option in options])


def menu(title: str, *commands: Control) -> Page:
    return Page(title, buttons=commands, dialog=True)


def confirmation(title: str, *effects: Effect) -> Page:
    return menu(title, Control("confirm", effects), Control("cancel", [Close()]))


def form(title: str, button: str, *effects: Effect) -> Page:
    return Page(title, buttons=[Control(button, effects)], field=True)


@dataclass(frozen=True)
class Goal:
    """A value that a task wants at a path, and the route there: a tab, then "word", "hold word" or "type text"."""

    path: tuple[str, ...]
    value: Any
    route: tuple[str, ...]
    app: str = ""  # the task's own app, unless named


@dataclass(frozen=True)
class Question:
    """The answer sheet's fields with their right values, and the route to the page that shows them."""

    fields: dict[str, str]
    route: tuple[str, ...]


@dataclass(frozen=True)
class Chore:
    instruction: str
    goals: Sequence[Goal] = ()
    question: Question | None = None


Writer = Callable[[Data, Random], Chore]  # takes every app's data, by app name


@dataclass(frozen=True)
class TaskKind:
    write: Writer
    steps: int  # the most that the solver needs
    held_out: bool


@dataclass
class App:
    name: str
    category: str
    tabs: tuple[str, str, str]  # each is the name of a screen; the app opens on the first
    populate: Callable[[Random], Data]
    held_out: bool = False
    screens: dict[str, Callable[..., Page]] = field(default_factory=dict)
    tasks: dict[str, TaskKind] = field(default_factory=dict)

    def screen(self, build: Callable[..., Page]) -> Callable[..., Page]:
        self.screens[build.__name__] = build
        return build

    def task(self, steps: int, held_out: bool = False) -> Callable[[Writer], Writer]:
        def register(write: Writer) -> Writer:
            self.tasks[write.__name__] = TaskKind(write, steps, held_out)
            return write

        return register


def pick(rng: Random, records: Data, **wanted: Any) -> str:
    """A random record whose fields have the wanted values."""
    return rng.choice([name for name, record in records.items() if all(record[k] == v for k, v in wanted.items())])


def unused(rng: Random, words: Sequence[str], taken: Iterable[str]) -> str:
    return rng.choice([word for word in words if word not in taken])
