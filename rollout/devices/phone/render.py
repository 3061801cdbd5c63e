"""Draws a layout at any resolution. Each widget is drawn once and pasted from then on."""

from collections.abc import Callable
from functools import lru_cache, partial

from PIL import Image, ImageDraw, ImageFont

from rollout.devices.phone.icons import icon
from rollout.devices.phone.layout import COLUMNS, DIALOG_ROW, ROWS, Kind, Layout

INK, PAPER, LINE, TRAY, WALLPAPER, ACCENT = "#202124", "#ffffff", "#dadce0", "#eceff1", "#cfe3f7", "#1a73e8"
APP_BAR = "#ffe9b8"
_SPRITE_PIXELS = 2**23  # kept per resolution: at a real phone's, one sprite takes over a megabyte
_DIMMED = [level // 4 + 40 for level in range(256)] * 3


def render(layout: Layout, size: tuple[int, int]) -> Image.Image:
    width, height = size
    cell = (width // COLUMNS, height // ROWS)

    def top(row: int) -> int:
        return row * height // ROWS

    if layout.behind:
        image = render(layout.behind, size).point(_DIMMED)
        ImageDraw.Draw(image).rounded_rectangle(
            (0, top(DIALOG_ROW), width - 1, top(DIALOG_ROW + 2)), cell[1] // 5, PAPER
        )
    elif layout.app:
        image = Image.new("RGB", size, PAPER)
        image.paste(APP_BAR, (0, 0, width, top(1)))
        if layout.of_kind("tab"):
            image.paste(TRAY, (0, top(ROWS - 1), width, height))
    else:
        image = Image.new("RGB", size, WALLPAPER)
        clock = _clock(cell)
        image.paste(clock, (0, 0), clock)

    for widget in layout.widgets:
        sprite = _sprites(cell)(widget.kind, widget.control.word, widget.control.value)
        image.paste(sprite, (widget.column * width // COLUMNS, top(widget.row)), sprite)

    if layout.above or layout.below:
        shown = layout.of_kind("row")
        start, span = top(shown[0].row), top(shown[-1].row + 1) - top(shown[0].row)
        total = len(layout.above) + len(shown) + len(layout.below)
        thumb = (start + span * len(layout.above) // total, start + span * (total - len(layout.below)) // total)
        image.paste("#5f6368", (width - max(2, width // 32), thumb[0], width, thumb[1]))
    return image


def shown_text(word: str) -> str:
    """As much of a title, a row or a field as is drawn."""
    return " ".join(word.split())[:24]


@lru_cache(maxsize=32)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 4))


@lru_cache(maxsize=4)
def _clock(cell: tuple[int, int]) -> Image.Image:
    image = Image.new("RGBA", (cell[0] * COLUMNS, cell[1]))
    ImageDraw.Draw(image).text((image.width // 2, cell[1] // 2), "10:08", INK, _font(min(cell) // 2), "mm")
    return image


@lru_cache(maxsize=4)
def _sprites(cell: tuple[int, int]) -> Callable[[Kind, str, str | bool | None], Image.Image]:
    room = _SPRITE_PIXELS // (COLUMNS * cell[0] * cell[1])
    return lru_cache(maxsize=min(room, 512))(partial(_sprite, cell=cell))


def _sprite(kind: Kind, word: str, value: str | bool | None, cell: tuple[int, int]) -> Image.Image:
    if kind not in ("title", "row", "field"):
        return _tile(word, cell)
    width, height = cell
    unit = min(cell)
    image = Image.new("RGBA", (width * COLUMNS, height))
    draw = ImageDraw.Draw(image)
    if kind == "row":
        draw.line((width, height - 1, image.width, height - 1), LINE)
    if kind == "field":
        draw.rounded_rectangle((1, 1, image.width - 2, height - 2), unit // 6, outline=ACCENT, width=max(1, unit // 24))
    if word:
        _paste_icon(image, word, cell)
    text = shown_text(word) + ("|" if kind == "field" else "")
    draw.text((width, height * 0.42), text, INK, _font(unit * 10 // 32), "lm")
    if isinstance(value, bool):
        _switch(draw, value, (COLUMNS - 0.5) * width, height * 0.42, unit)
    elif value is not None:
        image.alpha_composite(_tile(value, cell), ((COLUMNS - 1) * width, 0))
    return image


def _tile(word: str, cell: tuple[int, int]) -> Image.Image:
    """An icon above its word."""
    image = Image.new("RGBA", cell)
    _paste_icon(image, word, cell)
    ImageDraw.Draw(image).text((cell[0] // 2, cell[1] * 27 // 32), word, INK, _font(min(cell) // 4), "mm")
    return image


def _paste_icon(image: Image.Image, word: str, cell: tuple[int, int]) -> None:
    side = min(cell) * 20 // 32
    image.alpha_composite(icon(word, side), ((cell[0] - side) // 2, cell[1] * 13 // 32 - side // 2))


def _switch(draw: ImageDraw.ImageDraw, on: bool, x: float, y: float, unit: int) -> None:
    reach, radius = unit * 0.15, unit * 0.18
    draw.rounded_rectangle(
        (x - reach - radius, y - radius, x + reach + radius, y + radius), radius, ACCENT if on else LINE
    )
    draw.circle((x + reach if on else x - reach, y), radius * 0.7, PAPER)
