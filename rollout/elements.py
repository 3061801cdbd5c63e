"""The UI tree as a screen reader gets it, flattened in reading order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

MAX_ELEMENTS = 10_000  # on one screen
MAX_CHARACTERS = 2_000_000  # of their text together

Box = tuple[int, int, int, int]  # left, top, right and bottom pixel, all inside


@dataclass(frozen=True)
class Element:
    """Something on the screen that can be read or worked.

    Built-in roles: button, field, checkbox, radio, switch, tab, link, menu, slider, list, image, text.
    Built-in states: clickable, scrollable, checked, selected, expanded, collapsed, focused, disabled, password.
    """

    role: str
    box: Box  # of its visible part, in the screenshot's pixels
    text: str = ""  # what it shows. A field's is what has been typed into it
    description: str = ""  # its label or hint
    state: tuple[str, ...] = ()

    @property
    def centre(self) -> tuple[int, int]:
        left, top, right, bottom = self.box
        return (left + right) // 2, (top + bottom) // 2

    def holds(self, x: int, y: int) -> bool:
        left, top, right, bottom = self.box
        return left <= x <= right and top <= y <= bottom


_ELEMENTS = TypeAdapter(tuple[Element, ...])


def needs_elements(reader: object) -> bool:
    """A format or a PRM declares the need with the attribute `needs_elements`."""
    return bool(getattr(reader, "needs_elements", False))


def elements_to_json(elements: Iterable[Element]) -> list[dict[str, Any]]:
    return [{key: value for key, value in vars(element).items() if value or key == "role"} for element in elements]


def elements_from_json(records: Any) -> tuple[Element, ...]:
    """Checks each field's type, since the records may come from the network. Raises ValueError."""
    if len(records) > MAX_ELEMENTS:
        raise ValueError(f"{len(records):,} elements are past the limit of {MAX_ELEMENTS:,}")
    elements = _ELEMENTS.validate_python(records)
    texts = (text for each in elements for text in (each.role, each.text, each.description, *each.state))
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise ValueError(f"the elements' text is past the limit of {MAX_CHARACTERS:,} characters")
    return elements


def read_elements_given(given: Iterable[Element | dict[str, Any]] | None) -> tuple[Element, ...] | None:
    """From a user's program, as Elements or as dicts of their fields. Raises ValueError."""
    try:
        return None if given is None else elements_from_json([vars(e) if isinstance(e, Element) else e for e in given])
    except (TypeError, ValidationError) as error:
        raise ValueError("the elements are malformed. Give each a role, and a box of four whole numbers") from error
