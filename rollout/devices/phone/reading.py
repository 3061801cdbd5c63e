"""A layout as a screen reader gets it: what is drawn, and nothing that is scrolled away or behind a dialog."""

from dataclasses import replace

from rollout.devices.phone.layout import COLUMNS, Layout, Widget
from rollout.devices.phone.render import shown_text
from rollout.elements import Element


def read_layout(layout: Layout, size: tuple[int, int]) -> list[Element]:
    rows, elements = layout.of_kind("row"), []
    for widget in sorted(layout.widgets, key=lambda widget: (widget.row, widget.column)):
        if (layout.above or layout.below) and widget is rows[0]:  # only then is a scroll bar drawn
            elements.append(Element("list", (*widget.box(size)[:2], *rows[-1].box(size)[2:]), state=("scrollable",)))
        elements.append(_element(widget, layout, size))
    return elements


def _element(widget: Widget, layout: Layout, size: tuple[int, int]) -> Element:
    word, value, box = widget.control.word, widget.control.value, widget.box(size)
    if widget.kind in ("title", "field"):  # their text runs on into the next cells, up to any button there
        beside = any(other.row == widget.row and other is not widget for other in layout.widgets)
        box = (*box[:2], *replace(widget, column=COLUMNS - 1 - beside).box(size)[2:])
    match widget.kind:
        case "title":
            return Element("text", box, shown_text(word))
        case "field":
            return Element("field", box, shown_text(word), state=("clickable", "focused"))
        case "row" if isinstance(value, bool):
            return Element("switch", box, shown_text(word), state=("clickable", *("checked",) * value))
        case "row":
            return Element("button", box, shown_text(word), str(value or ""), ("clickable",))
    return Element("tab" if widget.kind == "tab" else "button", box, word, state=("clickable",))
