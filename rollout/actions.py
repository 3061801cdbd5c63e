"""Everything a policy can do to a device. Points are device pixels from the top left."""

from dataclasses import asdict, dataclass
from typing import Any, get_args


@dataclass(frozen=True)
class Tap:
    x: int
    y: int


@dataclass(frozen=True)
class LongPress:
    x: int
    y: int


@dataclass(frozen=True)
class Swipe:
    """The finger's path from (x, y) to (x2, y2)."""

    x: int
    y: int
    x2: int
    y2: int


@dataclass(frozen=True)
class Type:
    text: str


@dataclass(frozen=True)
class Back:
    pass


@dataclass(frozen=True)
class Home:
    pass


@dataclass(frozen=True)
class Finish:
    """Ends the episode, with the answer if the task asked a question."""

    answer: str = ""


Action = Tap | LongPress | Swipe | Type | Back | Home | Finish

DIRECTIONS = {"down": (0, -1), "up": (0, 1), "right": (-1, 0), "left": (1, 0)}
_KINDS = {kind.__name__: kind for kind in get_args(Action)}


def scroll(direction: str, width: int, height: int) -> Swipe:
    """The swipe through the screen's centre that reveals one side: "down" moves the finger up."""
    across, along = DIRECTIONS[direction]
    x, y, dx, dy = width // 2, height // 2, across * (width // 4), along * (height // 4)
    return Swipe(x - dx, y - dy, x + dx, y + dy)


def revealed_side(swipe: Swipe) -> str:
    dx, dy = swipe.x2 - swipe.x, swipe.y2 - swipe.y
    if abs(dy) >= abs(dx):
        return "down" if dy < 0 else "up"
    return "right" if dx < 0 else "left"


def action_to_json(action: Action) -> dict[str, Any]:
    return {"kind": type(action).__name__, **asdict(action)}


def action_from_json(record: dict[str, Any]) -> Action:
    return _KINDS[record["kind"]](**{key: value for key, value in record.items() if key != "kind"})
