"""A screen's elements as a model reads them: named, one on each line, and marked on the screenshot."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from PIL import ImageDraw, ImageFont

from rollout.elements import Element
from rollout.types import Screen

LONGEST = 300  # characters of a name or a value

_IMPLIED = ("clickable", "password")  # by the role, and by the stars
_MARKUP = re.compile(r"<(?=[\w|/\uff5c])|[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_COLOURS = ("#d7191c", "#1a7d32", "#1f4fd8", "#8e24aa")


def quote(text: str) -> str:
    """A JSON string that holds no line break and no tag, so it cannot pass for an element or a turn."""
    return _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))


def label(element: Element) -> str:
    """A field goes by its description, since typing changes its text."""
    own = element.description if element.role == "field" else element.text.strip() or element.description
    return " ".join(own.split())[:LONGEST] or _word(element.role)


def text_names(elements: Sequence[Element]) -> list[str]:
    """The second element with a label is `"Add" 2`."""
    names, seen = [], Counter[str]()
    for own in map(label, elements):
        seen[own] += 1
        names.append(quote(own) + (f" {seen[own]}" if seen[own] > 1 else ""))
    return names


def describe(element: Element, name: str) -> str:
    """Such as `field "Username" = "ada" focused`."""
    words = [_word(element.role), name]
    if element.role == "field" and element.text:
        words += ["=", quote(element.text[:LONGEST])]
    elif element.description and label(element) != (more := " ".join(element.description.split())[:LONGEST]):
        words.append(f"({quote(more)})")
    states = [_word(state) for state in element.state if state not in _IMPLIED]
    return " ".join(
        words + states + ["clickable"] * (element.role in ("text", "image") and "clickable" in element.state)
    )


def element_at(elements: Sequence[Element], x: int, y: int) -> int:
    """The index of the element that a touch there means: the one that it is the centre of, or else the smallest."""

    def rank(index: int) -> tuple[bool, bool, int]:
        element = elements[index]
        left, top, right, bottom = element.box
        return element.centre != (x, y), "clickable" not in element.state, (right - left + 1) * (bottom - top + 1)

    if not (holding := [index for index, element in enumerate(elements) if element.holds(x, y)]):
        raise ValueError(f"there is no element at x={x}, y={y}")
    return min(holding, key=rank)


@lru_cache(maxsize=256)  # every pass of an update asks again
def marked(screen: Screen, elements: tuple[Element, ...]) -> Screen:
    """Each element gets a frame, with its number in the top left corner."""
    if not elements:
        return screen
    image = screen.image()
    pen, size = ImageDraw.Draw(image), max(10, min(image.size) // 32)
    font = ImageFont.load_default(size)
    for number, element in enumerate(elements, 1):
        left, top, right, bottom = element.box
        colour = _COLOURS[number % len(_COLOURS)]
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=size // 10)
        pen.rectangle(pen.textbbox((left, top), str(number), font, "lt"), colour)
        pen.text((left, top), str(number), "white", font, "lt")
    return Screen.of(image)


def _word(text: str) -> str:
    """Roles and states come from a device too."""
    return re.sub(r"\W+", "_", text)[:LONGEST] or "element"
