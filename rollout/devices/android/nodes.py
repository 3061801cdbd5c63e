"""Turns Android's accessibility nodes into elements, the way a screen reader groups and names them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from rollout.elements import Element

MAX_DEPTH = 200  # of nodes inside nodes
MAX_PARTS = 8  # of a name that is made from descendants. The rest stay elements of their own

Rect = tuple[int, int, int, int]  # as Android has it: the right and bottom edge are outside

# By the end of a class's name. The first match wins.
_ROLES = {
    "field": ("EditText", "AutoCompleteTextView", "SearchAutoComplete"),
    "switch": ("Switch", "SwitchCompat", "SwitchMaterial", "ToggleButton"),
    "radio": ("RadioButton",),
    "checkbox": ("CheckBox", "CheckedTextView"),
    "slider": ("SeekBar", "RatingBar", "Slider"),
    "menu": ("Spinner",),
    "tab": ("$Tab", "TabView"),
    "button": ("Button",),
}
_TOGGLES = ("switch", "radio", "checkbox")
_ADAPTERS = ("ListView", "GridView")
_SHOWN = ("scrollable", "checked", "selected", "focused", "disabled", "password")
_NARROWINGS = 4
_MASK = "\u2022"
_UNSPOKEN = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ue000-\uf8ff\ufeff]")  # direction marks, icons


@dataclass(frozen=True, eq=False)
class Node:
    kind: str  # the name of its class
    bounds: Rect
    text: str = ""
    description: str = ""
    hint: str = ""
    flags: frozenset[str] = frozenset()  # those of _SHOWN, and clickable, long-clickable, checkable, editable, hidden
    children: list["Node"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class _Found:
    element: Element
    loose: bool  # it takes no touch itself, so it may lend its name to a control around it


def read_nodes(roots: Iterable[Node], visible: Rect) -> list[Element]:
    """In the tree's order, which Android has already sorted for reading."""
    return [found.element for root in roots for found in _read(root, "", visible, _area(visible))]


def is_turned(roots: Iterable[Node], size: tuple[int, int]) -> bool:
    """Whether the windows fit a screenshot of this size only after a quarter turn."""
    right, bottom = map(max, zip((0, 0), *(root.bounds[2:] for root in roots), strict=True))
    width, height = size
    return (right > width or bottom > height) and right <= height and bottom <= width


def overlap(one: Rect, other: Rect) -> Rect | None:
    left, top, right, bottom = *map(max, one[:2], other[:2]), *map(min, one[2:], other[2:])
    return (left, top, right, bottom) if left < right and top < bottom else None


def _read(node: Node, given_role: str, visible: Rect, screen_area: int) -> list[_Found]:
    rect = None if "hidden" in node.flags else overlap(node.bounds, visible)
    scrolls, child_role = "scrollable" in node.flags, _role_of_children(node)
    inside: list[_Found] = []
    for child in node.children:  # only a scrolling parent is sure to clip them
        inside += _read(child, child_role, rect if rect and scrolls else visible, screen_area)
    if "password" in node.flags and node.text not in ("", node.hint):  # a child may repeat it
        inside = [found for found in inside if _name(found.element) != _tidy(node.text)]
    if rect is None:
        return inside

    controls = [found.element for found in inside if "clickable" in found.element.state]
    own = _describe(node, "" if given_role == "button" and controls else given_role, rect)
    if own.role == "list":
        repeated = any(found.element == own for found in inside)  # a pager, and the list that fills it
        listed = [_Found(own, False)] if (scrolls or _name(own)) and not repeated else []
        return listed + [_Found(found.element, False) for found in inside]
    touched = "clickable" in own.state or "long-clickable" in node.flags
    # Something this large is there to keep touches from what lies behind a page.
    backdrop = 2 * _area(rect) > screen_area and len(inside) > 1 and own.role != "field"
    if not backdrop and (touched or own.role in _TOGGLES):
        own, inside = _gather(own, inside)
    if own.role in ("text", "image", "button"):
        in_the_way = [control for control in controls if control.holds(*own.centre)]
        if not _name(own) and (backdrop or in_the_way or not touched):
            return inside
        if any(_name(each) == _name(own) for each in (in_the_way if touched else (f.element for f in inside))):
            return inside
        if touched and in_the_way:
            own, inside = _make_way(own, controls, inside)
    return [_Found(own, not touched), *inside]


def _role_of_children(node: Node) -> str:
    if node.kind.endswith("TabWidget"):
        return "tab"
    # These take the taps for rows that have no controls of their own, and do not always say so.
    silent = node.kind.endswith(_ADAPTERS) and not any("clickable" in child.flags for child in node.children)
    return "button" if silent else ""


def _describe(node: Node, given_role: str, rect: Rect) -> Element:
    role, text, description = _role(node, given_role), _tidy(node.text), _tidy(node.description)
    if role == "field":  # an empty one gives its hint as its text
        text, description = "" if node.text == node.hint else node.text, _join([description, _tidy(node.hint)])
    elif description == text:
        description = ""
    if "password" in node.flags:  # with no hint to compare, what is not masked may be that, or the password
        text = "*" * len(text) if node.hint or _MASK in text else ""
    clickable = ("clickable" in node.flags or bool(given_role) or role in ("field", "slider")) and role != "list"
    state = ("clickable",) * clickable + tuple(flag for flag in _SHOWN if flag in node.flags)
    left, top, right, bottom = rect
    return Element(role, (left, top, right - 1, bottom - 1), text, description, state)


def _role(node: Node, given_role: str) -> str:
    flags = node.flags
    role = next((role for role, endings in _ROLES.items() if node.kind.endswith(endings)), "")
    if "editable" in flags:
        return "field"
    if "checkable" in flags and role in ("", "button"):
        return "checkbox"
    if role:
        return role
    if "scrollable" in flags or node.kind.endswith(_ADAPTERS):
        return "list"
    if given_role or "clickable" in flags:
        return given_role or "button"
    return "image" if node.kind.endswith(("ImageView", "Image")) else "text"


def _gather(control: Element, inside: Sequence[_Found]) -> tuple[Element, list[_Found]]:
    """Names a control after what it holds. Returns it, and what is left as elements of their own."""
    if control.text and control.role != "field":
        return control, [_labelled(found, control) for found in inside]
    loose = [found for found in inside if found.loose]
    toggles = [found for found in loose if found.element.role in _TOGGLES]
    taken = [found for found in loose if found.element.role not in _TOGGLES][:MAX_PARTS]
    if len(toggles) == 1 and control.role in ("button", *_TOGGLES):  # a row that works the switch at its end
        toggle, taken = toggles[0].element, taken + toggles
        checked = ("checked",) * ("checked" in toggle.state and "checked" not in control.state)
        control = replace(control, role=toggle.role, state=control.state + checked)
    parts = [found.element for found in taken]
    texts, descriptions = [part.text for part in parts], [control.description, *(part.description for part in parts)]
    if control.role == "field":
        typed = _tidy(control.text)
        control = replace(control, description=_join(each for each in (*descriptions, *texts) if each != typed))
    else:
        control = replace(control, text=_join(texts), description=_join(d for d in descriptions if d not in texts))
    used = set(map(id, taken))
    return control, [_labelled(found, control) for found in inside if id(found) not in used]


def _labelled(found: _Found, row: Element) -> _Found:
    """A nameless switch in a row is known by that row's name."""
    element = found.element
    if not _name(element) and element.role in (*_TOGGLES, "slider"):
        element = replace(element, description=_name(row))
    return _Found(element, found.loose and not _name(row))


def _make_way(outer: Element, controls: Sequence[Element], inside: list[_Found]) -> tuple[Element, list[_Found]]:
    """Narrows a control until a tap at its centre would not go to another one inside it."""
    for _ in range(_NARROWINGS):
        if (inner := next((control for control in controls if control.holds(*outer.centre)), None)) is None:
            break
        if inner.role == "button" and not _name(inner):  # the picture that the name is the caption of
            return outer, [found for found in inside if found.element is not inner]
        left, top, right, bottom = outer.box
        sides = (
            (left, top, inner.box[0] - 1, bottom),
            (inner.box[2] + 1, top, right, bottom),
            (left, top, right, inner.box[1] - 1),
            (left, inner.box[3] + 1, right, bottom),
        )
        free = [box for box in sides if box[0] <= box[2] and box[1] <= box[3]]
        outer = replace(outer, box=max(free, key=_area, default=outer.box))
    return outer, inside


def _name(element: Element) -> str:
    return element.text or element.description


def _tidy(text: str) -> str:
    return " ".join(_UNSPOKEN.sub("", text).split())


def _join(parts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, parts)))


def _area(rect: Rect) -> int:
    return (rect[2] - rect[0]) * (rect[3] - rect[1])
