"""Reads the XML that `uiautomator dump` writes."""

import re
from dataclasses import dataclass
from xml.parsers import expat

from rollout.devices.android.nodes import MAX_DEPTH, Node
from rollout.elements import MAX_ELEMENTS
from rollout.errors import DeviceFault

MAX_BYTES = 8_000_000

_BOUNDS = re.compile(r"\[(-?\d{1,10}),(-?\d{1,10})\]" * 2)
_FLAGS = ("checkable", "checked", "clickable", "focused", "long-clickable", "password", "scrollable", "selected")


class NoDump(DeviceFault):
    """There is no UI tree to read. An animation is enough, since uiautomator waits for a quiet moment."""


@dataclass(frozen=True)
class Dump:
    xml: str
    roots: list[Node]
    attributes: list[dict[str, str]]  # of every node, as written


def read_dump(data: bytes) -> Dump:
    """Any tag with bounds is a node, since other tools that write this format name theirs differently."""
    if len(data) > MAX_BYTES:
        raise NoDump(f"the dump is past the limit of {MAX_BYTES:,} bytes")
    dump = Dump(data.decode(errors="replace").replace("\r\n", "\n"), [], [])
    siblings = [dump.roots]  # where each open tag's children go

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(siblings) > MAX_DEPTH:
            raise NoDump(f"the dump is past the limit of {MAX_DEPTH} levels")
        if tag != "node" and "bounds" not in attributes:
            siblings.append(siblings[-1])
            return
        if len(dump.attributes) == MAX_ELEMENTS:
            raise NoDump(f"the dump is past the limit of {MAX_ELEMENTS:,} nodes")
        dump.attributes.append(attributes)
        siblings[-1].append(node := _node(attributes))
        siblings.append(node.children)

    def refuse_doctype(*_: object) -> None:  # without one, no entity can be declared
        raise NoDump("the dump has a DOCTYPE, which uiautomator never writes")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, lambda tag: siblings.pop()
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(dump.xml, True)
    except expat.ExpatError as error:
        raise NoDump(f"the dump is not XML ({error}). It starts {dump.xml[:60]!r}") from error
    if not any(root.children or any(root.bounds) for root in dump.roots):
        raise NoDump("the dump holds no window")
    return dump


def _node(attributes: dict[str, str]) -> Node:
    if not (bounds := _BOUNDS.fullmatch(attributes.get("bounds", ""))):
        raise NoDump(f"a node of the dump has the bounds {attributes.get('bounds')!r:.60}")
    left, top, right, bottom = map(int, bounds.groups())
    flags = {flag for flag in _FLAGS if attributes.get(flag) == "true"}
    flags |= {"disabled"} if attributes.get("enabled") == "false" else set()
    kind, text, description, hint = (attributes.get(key, "") for key in ("class", "text", "content-desc", "hint"))
    return Node(kind, (left, top, right, bottom), text, description, hint, frozenset(flags))
