"""A demonstrator that can work a screen's elements, and knows no task."""

import re
from collections.abc import Sequence

from rollout.actions import Action, Finish, Tap, Type
from rollout.devices.base import Lesson, Move
from rollout.elements import Element

_QUOTED, _WORD = re.compile(r'"([^"]+)"'), re.compile(r"\w+")
_SPENT = {"checked", "selected", "expanded", "focused", "disabled"}  # a tap would undo or repeat a step, or do nothing
# Cloning an even guess would teach a pretrained model to ignore the instruction.
LEAN = 4  # how much likelier a move is if the instruction has its words


def guess_lesson(instruction: str, elements: Sequence[Element]) -> Lesson:
    """Taps any control, or types any quoted phrase into any empty field, in any order."""
    phrases = list(dict.fromkeys(_QUOTED.findall(instruction)))
    actions: list[Action] = []
    for element in elements:
        if element.role == "field" and phrases:
            if not element.text and "disabled" not in element.state:
                actions += [Type(phrase, at=element.centre) for phrase in phrases] * LEAN
        elif "clickable" in element.state and _SPENT.isdisjoint(element.state):
            actions += [Tap(*element.centre)] * (LEAN if _mentions(instruction, element) else 1)
    return Lesson(tuple(Move("", action) for action in actions or [Finish()]), (), ())


def _mentions(instruction: str, element: Element) -> bool:
    said, name = (
        " ".join(_WORD.findall(text.casefold())) for text in (instruction, element.text or element.description)
    )
    return bool(name) and f" {name} " in f" {said} "
