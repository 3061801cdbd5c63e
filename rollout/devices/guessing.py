"""A demonstrator that can work a screen's elements, and knows no task."""

import re
from collections.abc import Sequence

from rollout.actions import Action, Finish, Tap, Type
from rollout.devices.base import Lesson, Move
from rollout.elements import Element

_QUOTED = re.compile(r'"([^"]+)"')
_SPENT = {"checked", "selected", "expanded", "focused", "disabled"}  # a tap would undo or repeat a step, or do nothing


def guess_lesson(instruction: str, elements: Sequence[Element]) -> Lesson:
    """Taps any control, or types any quoted phrase into any empty field, whatever the instruction asks for."""
    phrases = list(dict.fromkeys(_QUOTED.findall(instruction)))
    actions: list[Action] = []
    for element in elements:
        if element.role == "field" and phrases:
            if not element.text and "disabled" not in element.state:
                actions += [Type(phrase, at=element.centre) for phrase in phrases]
        elif "clickable" in element.state and _SPENT.isdisjoint(element.state):
            actions.append(Tap(*element.centre))
    return Lesson(tuple(Move("", action) for action in actions or [Finish()]), (), ())
