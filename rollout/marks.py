"""An action in words and on a screenshot, for judges and for people."""

import json

from PIL import Image, ImageDraw

from rollout.actions import (
    Action,
    AskUser,
    Back,
    Finish,
    Home,
    Intent,
    Key,
    LongPress,
    OpenApp,
    Swipe,
    Tap,
    Type,
    Wait,
    revealed_side,
)

COLOUR = "#ff00c8"


def describe_action(action: Action | Intent | None, size: tuple[int, int]) -> str:
    """Positions are percentages, which hold for a screenshot at any scale."""
    match action:
        case Tap(x, y) | LongPress(x, y):
            verb = "tap" if isinstance(action, Tap) else "long press"
            return f"{verb} at x={x / size[0]:.0%}, y={y / size[1]:.0%}"
        case Swipe(x, y):
            return f"scroll {revealed_side(action)} from x={x / size[0]:.0%}, y={y / size[1]:.0%}"
        case Type(text, enter, at):
            place = f" at x={at[0] / size[0]:.0%}, y={at[1] / size[1]:.0%}" if at else ""
            return f"type {_quote(text)}{place}{' and press enter' * enter}"
        case Key(name):
            return f"press {name}"
        case Back() | Home():
            return f"press {type(action).__name__.lower()}"
        case OpenApp(name):
            return f"open the app {_quote(name)}"
        case Wait():
            return "wait"
        case AskUser(question):
            return f"ask the user {_quote(question)}"
        case Intent(verb, target):
            return f"{verb} {_quote(target)}" if target else verb
        case Finish(answer):
            return f"finish with the answer {_quote(answer)}" if answer else "finish"
    return "nothing"


def mark_action(image: Image.Image, action: Action | Intent | None) -> Image.Image:
    """A copy with a ring where the finger lands, which leaves what is under it readable, and a line along a swipe."""
    marked = image.convert("RGB")
    if isinstance(action, Type) and action.at:
        action = Tap(*action.at)
    if isinstance(action, Tap | LongPress | Swipe):
        pen, radius = ImageDraw.Draw(marked), max(6, min(image.size) // 16)
        width = max(1, radius // 5)
        pen.circle((action.x, action.y), radius, outline=COLOUR, width=width)
        if isinstance(action, Swipe):
            pen.line((action.x, action.y, action.x2, action.y2), COLOUR, width)
    return marked


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
