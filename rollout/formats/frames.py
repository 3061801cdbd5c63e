"""Between the coordinates that a model writes and device pixels. Sizes are (width, height)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rollout.io.png import MAX_ASPECT

Size = tuple[int, int]

THOUSANDTHS = (1000, 1000)
OVERSHOOT = 1.02  # a point this little past the edge means the edge


def resized(screen: Size, factor: int, min_pixels: int, max_pixels: int) -> Size:
    """The size at which a Qwen processor shows a screenshot: multiples of `factor`, within the pixel limits."""
    if min(screen) <= 0 or max(screen) > MAX_ASPECT * min(screen):
        raise ValueError(f"a screen of {screen[0]}x{screen[1]} cannot be resized")
    area = math.prod(screen)
    cells = [round(side / factor) for side in screen]
    if math.prod(cells) * factor**2 > max_pixels:
        cells = [math.floor(side / math.sqrt(area / max_pixels) / factor) for side in screen]
    elif math.prod(cells) * factor**2 < min_pixels:
        cells = [math.ceil(side * math.sqrt(min_pixels / area) / factor) for side in screen]
    return max(1, cells[0]) * factor, max(1, cells[1]) * factor


@dataclass(frozen=True)
class Frame:
    screen: Size
    seen: Size  # what the screen measures in the model's coordinates

    def to_device(self, numbers: Sequence[float]) -> tuple[int, int]:
        """Two numbers are a point, and four are a box that stands for its centre."""
        if len(numbers) not in (2, 4):
            raise ValueError(f"a point needs 2 or 4 numbers, not {len(numbers)}")
        if all(0 <= number <= 1 for number in numbers) and any(number % 1 for number in numbers):
            raise ValueError(f"{list(numbers)} are fractions, but the screen measures {self.seen[0]}x{self.seen[1]}")
        point = [sum(numbers[axis::2]) * 2 / len(numbers) for axis in (0, 1)]
        if not all(0 <= value <= OVERSHOOT * side for value, side in zip(point, self.seen, strict=True)):
            raise ValueError(f"({point[0]:g}, {point[1]:g}) is off a screen of {self.seen[0]}x{self.seen[1]}")
        x, y = (min(round(point[axis] * self.screen[axis] / self.seen[axis]), self.screen[axis] - 1) for axis in (0, 1))
        return x, y

    def from_device(self, x: int, y: int) -> tuple[int, int]:
        return round(x * self.seen[0] / self.screen[0]), round(y * self.seen[1] / self.screen[1])
