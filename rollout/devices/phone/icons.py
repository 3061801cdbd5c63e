"""An icon for every word: one of 16 shapes on one of 12 colours."""

import math
from functools import lru_cache

from PIL import Image, ImageDraw

from rollout.devices.phone.words import WORDS
from rollout.seeds import derive_seed

COLOURS = (
    "#e53935", "#1e63d6", "#2e9e44", "#f59300", "#8e24aa", "#00a5b8",
    "#6d4c41", "#ec5fa4", "#263238", "#9aa800", "#7c83f0", "#00695c",
)  # fmt: skip


def _ring(corners: int, inner: float = 1.0, turn: float = 0.0) -> list[tuple[float, float]]:
    angles = [2 * math.pi * (index / corners + turn) for index in range(corners)]
    return [
        (math.sin(a) * (inner if i % 2 else 1), -math.cos(a) * (inner if i % 2 else 1)) for i, a in enumerate(angles)
    ]


def _box(left: float, top: float, right: float, bottom: float) -> list[tuple[float, float]]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


# Each shape is a list of polygons in the square from -1 to 1.
SHAPES = (
    [_ring(24)],
    [_ring(3)],
    [_ring(3, turn=0.5)],
    [_ring(3, turn=0.25)],
    [_ring(10, inner=0.45)],
    [_box(-1, -0.3, 1, 0.3), _box(-0.3, -1, 0.3, 1)],
    [_box(-1, -0.9, 1, -0.35), _box(-1, 0.35, 1, 0.9)],
    [_box(-0.9, -1, -0.35, 1), _box(0.35, -1, 0.9, 1)],
    [_ring(8, inner=0.3, turn=0.125)],
    [_box(-1, -0.3, 1, 0.3)],
    [[(-1, -1), (1, -1), (-1, 1), (1, 1)]],
    [[(-1, -1), (-1, 1), (1, -1), (1, 1)]],
    [_box(-1, -1, 0, 0), _box(0, 0, 1, 1)],
    [_box(-1, -1, 1, -0.5), _box(-1, 0.5, 1, 1), _box(-1, -1, -0.5, 1), _box(0.5, -1, 1, 1)],
    [[(-1, 0.1), (-0.6, -0.3), (-0.3, 0.1), (0.6, -0.9), (1, -0.5), (-0.3, 0.9)]],
    [_box(-0.9, -1, -0.5, 1), [(-0.5, -1), (1, -0.45), (-0.5, 0.1)]],
)

_INDEX = {word: index for index, word in enumerate(WORDS)}
_SMOOTHING = 4


@lru_cache(maxsize=1024)
def icon(word: str, size: int) -> Image.Image:
    """Words from outside the vocabulary, which a user can type, are grey."""
    index = _INDEX.get(word, derive_seed(word))
    colour = COLOURS[index % len(COLOURS)] if word in _INDEX else "#9e9e9e"
    side = size * _SMOOTHING
    image = Image.new("RGBA", (side, side))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, side - 1, side - 1), side // 4, colour)
    for polygon in SHAPES[(index + index // 48) % len(SHAPES)]:  # 12 and 16 share a period of 48
        draw.polygon([((0.5 + 0.31 * x) * side, (0.5 + 0.31 * y) * side) for x, y in polygon], "white")
    return image.reduce(_SMOOTHING)
