"""Reads the accessibility forest of an AndroidWorld state.

Its `ui_elements` will not do: they leave out clickable rows, which are not leaves, and do not mark passwords.
"""

from typing import Any

from rollout.devices.android.nodes import MAX_DEPTH, Node, Rect, read_nodes
from rollout.elements import Element
from rollout.errors import DeviceFault

_KEYBOARD = 2  # TYPE_INPUT_METHOD
_FLAGS = (
    *("checkable", "checked", "clickable", "editable", "focused"),
    *("long_clickable", "password", "scrollable", "selected"),
)


def is_whole(forest: Any) -> bool:
    """While one screen gives way to the next, there may be no window, or no nodes in the active one."""
    windows = forest.windows if forest else ()
    return any(w.tree.nodes for w in windows) and all(w.tree.nodes for w in windows if w.is_active)


def roots_of(forest: Any) -> list[Node]:
    """The lowest window first, which puts the app before the system's bars. A policy types without the keys."""
    windows = sorted(forest.windows, key=lambda window: window.layer)
    return [_tree(window.tree.nodes) for window in windows if window.tree.nodes and window.window_type != _KEYBOARD]


def read_forest(forest: Any, size: tuple[int, int]) -> list[Element]:
    width, bottom = size
    for window in forest.windows:
        left, top, right, _ = _rect(window.bounds_in_screen)
        if window.window_type == _KEYBOARD and top > 0 and right - left > 0.9 * width:  # a floating one is narrower
            bottom = min(bottom, top)
    return read_nodes(roots_of(forest), (0, 0, width, bottom))


def _tree(records: Any) -> Node:
    """The records come level by level, the root first."""
    unplaced = {record.unique_id: record for record in records[1:]}
    root = _node(records[0])
    level = [(records[0], root)]
    for _ in range(MAX_DEPTH):
        parents, level = level, []
        for record, node in parents:
            for number in record.child_ids:
                if (child := unplaced.pop(number, None)) is not None:  # a view can go while the tree is read
                    node.children.append(_node(child))
                    level.append((child, node.children[-1]))
        if not level:
            return root
    raise DeviceFault(f"the UI tree is past the limit of {MAX_DEPTH} levels")


def _node(record: Any) -> Node:
    flags = {flag.replace("_", "-"): getattr(record, f"is_{flag}") for flag in _FLAGS}
    flags |= {"disabled": not record.is_enabled, "hidden": not record.is_visible_to_user}
    words = (record.text, record.content_description, record.hint_text)
    return Node(record.class_name, _rect(record.bounds_in_screen), *words, frozenset(filter(flags.get, flags)))


def _rect(bounds: Any) -> Rect:
    return bounds.left, bounds.top, bounds.right, bounds.bottom
