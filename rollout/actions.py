"""Everything a policy can do to a device. Points are device pixels from the top left."""

import math
from dataclasses import asdict, dataclass
from typing import Any, get_args

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Tap:
    x: int
    y: int


@dataclass(frozen=True)
class LongPress:
    x: int
    y: int
    seconds: float = 1.0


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
    enter: bool = False  # press Enter afterwards
    at: tuple[int, int] | None = None  # a field to tap first. A device gets that as a Tap, and never sees this


@dataclass(frozen=True)
class Key:
    """One of KEYS."""

    name: str


@dataclass(frozen=True)
class OpenApp:
    name: str


@dataclass(frozen=True)
class Wait:
    seconds: float = 5.0


@dataclass(frozen=True)
class Back:
    pass


@dataclass(frozen=True)
class Home:
    pass


@dataclass(frozen=True)
class AskUser:
    question: str


@dataclass(frozen=True)
class Finish:
    """Ends the episode, with the answer if the task asked a question."""

    answer: str = ""


Action = Tap | LongPress | Swipe | Type | Key | OpenApp | Wait | Back | Home | AskUser | Finish


@dataclass(frozen=True)
class Intent:
    """A planner's step, such as ("tap", "the search box"). A grounder turns it into an action."""

    verb: str
    target: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.target}".strip()


MAX_SECONDS = 10.0  # of a wait or a long press, so that no reply can run into a deadline
MAX_TEXT = 2000  # characters typed in one step, for the same reason

# Android's key codes, without KEYCODE_.
KEYS = (
    *("app_switch", "camera", "clear", "del", "enter", "escape", "forward_del", "power", "search", "space", "tab"),
    *("dpad_down", "dpad_left", "dpad_right", "dpad_up", "volume_down", "volume_mute", "volume_up"),
)
DIRECTIONS = {"down": (0, -1), "up": (0, 1), "right": (-1, 0), "left": (1, 0)}
_KINDS = {kind.__name__: TypeAdapter(kind) for kind in (*get_args(Action), Intent)}


def scroll(direction: str, width: int, height: int, start: tuple[int, int] | None = None) -> Swipe:
    """The swipe of half a screen that reveals one side: "down" moves the finger up.

    Without a start it passes through the centre. With one it stops at the screen's edge, and starts further
    back if it would cover under an eighth of the screen.
    """
    across, along = DIRECTIONS[direction]
    dx, dy = across * (width // 4), along * (height // 4)
    x, y = start or (width // 2 - dx, height // 2 - dy)
    x2, y2 = min(max(x + 2 * dx, 0), width - 1), min(max(y + 2 * dy, 0), height - 1)
    if abs(x2 - x) + abs(y2 - y) < abs(dx + dy) // 2:
        x, y = x2 - dx // 2, y2 - dy // 2
    return Swipe(x, y, x2, y2)


def device_calls(action: Action) -> tuple[Action, ...]:
    """What a device is sent for one action. Each is a device step."""
    if isinstance(action, Type) and action.at:
        return Tap(*action.at), Type(action.text, action.enter)
    return (action,)


def typed_text(action: Action | Intent | None) -> str:
    """What has to reach the device letter for letter: typing, or an answer."""
    match action:
        case Type(text) | Finish(text) | Intent("type" | "finish", text):
            return text
    return ""


def revealed_side(swipe: Swipe) -> str:
    dx, dy = swipe.x2 - swipe.x, swipe.y2 - swipe.y
    if abs(dy) >= abs(dx):
        return "down" if dy < 0 else "up"
    return "right" if dx < 0 else "left"


def action_to_json(action: Action | Intent) -> dict[str, Any]:
    return {"kind": type(action).__name__} | {key: value for key, value in asdict(action).items() if value is not None}


def action_from_json(record: dict[str, Any]) -> Any:
    """Checks each field's type, since the record may come from the network."""
    action = _KINDS[record["kind"]].validate_python({key: value for key, value in record.items() if key != "kind"})
    if isinstance(action, Wait | LongPress) and not 0 <= action.seconds < math.inf:
        raise ValueError(f"{action.seconds} is no length of time")
    return action
