"""Practice: a task with every word swapped for another, anew in each episode.

It teaches a model to read any word, to point, and to follow the words of an instruction. It tells nothing of what a
word means in any app.
"""

import re
from dataclasses import replace
from functools import cache
from random import Random

from rollout.actions import Action, Finish, Type
from rollout.devices.base import Lesson, Move
from rollout.devices.phone.apps import APPS
from rollout.devices.phone.layout import Layout
from rollout.devices.phone.system import TOUR, boot
from rollout.devices.phone.toolkit import Data
from rollout.devices.phone.words import NUMBERS, WORDS
from rollout.seeds import derive_seed
from rollout.types import Task

Aliases = dict[str, str]

_KEPT = ("confirm", "cancel", "close", "clear", "on", "off")  # they mean the same in any app


def boot_practice(task: Task) -> Data:
    rng, state, aliases = Random(derive_seed("practice", task)), boot(task), Aliases()
    for kind in (list(APPS), list(NUMBERS), [word for word in WORDS if word not in (*APPS, *NUMBERS, *_KEPT)]):
        aliases |= zip(kind, rng.sample(kind, len(kind)), strict=True)
    # Of the instruction, only the words that screens can show are left, or its shape would give the task away.
    words = []
    for word in [*(word for word in _words(state["job"]["instruction"]) if word in aliases), ""]:
        words += [*rng.sample(other_words(), rng.randrange(3)), aliases.get(word, "")]
    state["job"]["instruction"] = " ".join(words).strip() + "?" * bool(state["job"]["question"]) or "Go on"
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
        return replace(move, thought=_swap(move.thought, aliases), action=_swap_in(move.action, aliases))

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
