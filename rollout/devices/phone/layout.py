"""Places the page in front on a grid of cells. Touches, drawing and the solver all read this one layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from rollout.devices.phone.apps import APPS
from rollout.devices.phone.toolkit import Control, Data, Page
from rollout.elements import Box
from rollout.seeds import chance

COLUMNS, ROWS = 3, 7
DIALOG_ROW = 2  # a dialog's title; its buttons are just below

Kind = Literal["title", "app", "tab", "row", "button", "corner", "field", "clear", "dismiss"]


@dataclass(frozen=True)
class Widget:
    kind: Kind
    control: Control
    column: int
    row: int

    @property
    def columns(self) -> range:
        return range(COLUMNS) if self.kind == "row" else range(self.column, self.column + 1)

    def box(self, size: tuple[int, int]) -> Box:
        left, right = (math.ceil(edge * size[0] / COLUMNS) for edge in (self.columns.start, self.columns.stop))
        top, bottom = (math.ceil(edge * size[1] / ROWS) for edge in (self.row, self.row + 1))
        return left, top, right - 1, bottom - 1


@dataclass
class Layout:
    widgets: list[Widget]
    app: str | None = None
    above: list[str] = field(default_factory=list)  # rows scrolled out of sight
    below: list[str] = field(default_factory=list)
    behind: "Layout | None" = None  # what a dialog covers

    def touchable(self) -> list[Widget]:
        return [widget for widget in self.widgets if widget.kind not in ("title", "field")]

    def at(self, column: int, row: int) -> Widget | None:
        return next((widget for widget in self.touchable() if widget.row == row and column in widget.columns), None)

    def of_kind(self, kind: Kind) -> list[Widget]:
        return [widget for widget in self.widgets if widget.kind == kind]


def lay_out(state: Data) -> Layout:
    layout = _page_layout(state, len(state["pages"])) if state["app"] else _launcher(state["seed"])
    if state["popup"]:
        widgets = [
            Widget("title", Control("offer"), 0, DIALOG_ROW),
            Widget("dismiss", Control("close"), 2, DIALOG_ROW + 1),
        ]
        return Layout(widgets, state["app"], behind=layout)
    return layout


def centre(column: int, row: int, size: tuple[int, int]) -> tuple[int, int]:
    return int((column + 0.5) * size[0] / COLUMNS), int((row + 0.5) * size[1] / ROWS)


def _launcher(seed: int) -> Layout:
    cells = sorted(range(COLUMNS, COLUMNS * 5), key=lambda cell: chance(seed, cell))
    return Layout(
        [Widget("app", Control(name), cell % COLUMNS, cell // COLUMNS) for name, cell in zip(APPS, cells, strict=False)]
    )


def _page_layout(state: Data, depth: int) -> Layout:
    app, view, seed = APPS[state["app"]], state["pages"][depth - 1], state["seed"]
    page: Page = app.screens[view["screen"]](state["apps"][app.name], *view["args"])
    if page.dialog:
        widgets = [
            Widget("title", Control(page.title), 0, DIALOG_ROW),
            *_bar("button", page.buttons, DIALOG_ROW + 1, seed),
        ]
        return Layout(widgets, app.name, behind=_page_layout(state, depth - 1))

    widgets = [Widget("title", Control(page.title), 0, 0)]
    if page.corner:
        widgets.append(Widget("corner", page.corner, COLUMNS - 1, 0))
    if page.field:
        widgets.append(Widget("field", Control(view["text"]), 0, 1))
    if view["text"]:
        widgets.append(Widget("clear", Control("clear"), COLUMNS - 1, 1))
    if depth == 1:
        widgets += _bar("tab", [Control(tab) for tab in app.tabs], ROWS - 1, seed)
    else:
        widgets += _bar("button", page.buttons, ROWS - 1, seed)

    rows = _shuffled([row for row in page.rows if view["text"].lower() in row.word.lower()], seed)
    top = 2 if page.field else 1
    room = ROWS - 1 - top
    first = max(0, min(view["scroll"], len(rows) - room))
    widgets += [Widget("row", row, 0, top + index) for index, row in enumerate(rows[first : first + room])]
    return Layout(widgets, app.name, [row.word for row in rows[:first]], [row.word for row in rows[first + room :]])


def _bar(kind: Kind, controls: Sequence[Control], row: int, seed: int) -> list[Widget]:
    right_aligned = enumerate(_shuffled(controls, seed), start=COLUMNS - len(controls))
    return [Widget(kind, control, column, row) for column, control in right_aligned]


def _shuffled(controls: Sequence[Control], seed: int) -> list[Control]:
    """An order that holds for the whole episode and differs between seeds."""
    return sorted(controls, key=lambda control: chance(seed, control.word))
