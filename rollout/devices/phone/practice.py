"""Episodes in which every word of an app is swapped for another, anew each time.

They teach a model to read any word, to point, and to follow the words of an instruction. They tell nothing of what a
word means in any app.
"""

import re
from dataclasses import replace
from functools import cache
from random import Random

from rollout.actions import Action, Finish, Type
from rollout.devices.base import Lesson, Move
from rollout.devices.phone.apps import APPS
from rollout.devices.phone.errands import invent_job
from rollout.devices.phone.layout import Layout
from rollout.devices.phone.system import TOUR, boot
from rollout.devices.phone.toolkit import Data
from rollout.devices.phone.words import NUMBERS, WORDS
from rollout.seeds import derive_seed
from rollout.types import Task

Aliases = dict[str, str]

_KEPT = ("confirm", "cancel", "close", "clear", "on", "off")  # they mean the same in any app


def boot_swapped(task: Task) -> Data:
    """Of the instruction, only the words that screens can show are left."""
    state, rng = boot(task), Random(derive_seed("swapped", task))
    return _disguise(state, [word for word in _words(state["job"]["instruction"]) if word in WORDS], rng)


def boot_practice(task: Task) -> Data:
    """A made-up task in the task's app, so that no screen gives away what comes next."""
    rng = Random(derive_seed("practice", task))
    state = boot(Task(f"{task.template.partition('.')[0]}.{TOUR}", rng.getrandbits(32)))
    state["job"] = invent_job(state, rng)
    told = state["job"]["instruction"].split()
    # As in a real instruction, they may be out of order, and a word may be on no screen.
    if rng.random() < 0.3:
        rng.shuffle(told)
    if rng.random() < 0.3:
        told.insert(rng.randint(0, len(told)), rng.choice(WORDS))
    return _disguise(state, told, rng)


def _disguise(state: Data, told: list[str], rng: Random) -> Data:
    aliases = Aliases()
    for kind in (list(APPS), list(NUMBERS), [word for word in WORDS if word not in (*APPS, *NUMBERS, *_KEPT)]):
        aliases |= zip(kind, rng.sample(kind, len(kind)), strict=True)
    named = [*(aliases[word] for word in told if word in aliases), ""]
    words = [word for each in named for word in (*rng.sample(other_words(), rng.randrange(3)), each) if word]
    state["job"]["instruction"] = " ".join(words or ["go"]) + "?" * bool(state["job"]["question"])
    return state | {"aliases": aliases}


@cache
def other_words() -> list[str]:
    """Those that instructions have, and no screen."""
    templates = [f"{app.name}.{name}" for app in APPS.values() for name in (*app.tasks, TOUR)]
    return sorted({word for name in templates for word in _words(boot(Task(name, 0))["job"]["instruction"])} - {*WORDS})


def disguise_layout(layout: Layout, aliases: Aliases) -> Layout:
    widgets = []
    for widget in layout.widgets:
        word, value = widget.control.word, widget.control.value
        shown = _swap(value, aliases) if isinstance(value, str) else value
        widgets.append(replace(widget, control=replace(widget.control, word=_swap(word, aliases), value=shown)))
    return replace(layout, widgets=widgets, behind=layout.behind and disguise_layout(layout.behind, aliases))


def disguise_lesson(lesson: Lesson, aliases: Aliases) -> Lesson:
    def disguise(move: Move) -> Move:
        return replace(move, thought=_swap(move.thought, aliases), action=_swap_in(move.action, aliases), plan=())

    captions = tuple(replace(caption, word=_swap(caption.word, aliases)) for caption in lesson.captions)
    return Lesson(tuple(map(disguise, lesson.moves)), tuple(map(disguise, lesson.drills)), captions)


def reveal(action: Action, aliases: Aliases) -> Action:
    """The action in the app's own words."""
    return _swap_in(action, {alias: word for word, alias in aliases.items()})


def _swap_in(action: Action, aliases: Aliases) -> Action:
    match action:
        case Type(text):
            return Type(_swap(text, aliases))
        case Finish(answer):
            return Finish(_swap(answer, aliases))
    return action


def _swap(text: str, aliases: Aliases) -> str:
    return re.sub(r"\w+", lambda word: aliases.get(word[0], word[0]), text)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
