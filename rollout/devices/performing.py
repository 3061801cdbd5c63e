"""A phone's actions on a web page."""

from typing import Any

from rollout.actions import (
    DIRECTIONS,
    MAX_SECONDS,
    Action,
    Back,
    Key,
    LongPress,
    OpenApp,
    Swipe,
    Tap,
    Type,
    Wait,
    device_calls,
)

DRAG_STEPS = 5  # jQuery UI starts a drag only once the mouse has moved
HOLD_MILLISECONDS = 600
_KEYS = {"enter": "Enter", "tab": "Tab", "space": "Space", "escape": "Escape", "del": "Backspace"}
_KEYS |= {"forward_del": "Delete", **{f"dpad_{side}": f"Arrow{side.title()}" for side in DIRECTIONS}}


def perform(page: Any, action: Action, drags: bool = False) -> str:
    """On a Playwright page. A swipe scrolls, unless it `drags`. Gives the reason if a page cannot do the action."""
    mouse = page.mouse
    for call in device_calls(action):
        match call:
            case Tap(x, y):
                mouse.click(x, y)
            case LongPress(x, y):
                mouse.click(x, y, delay=HOLD_MILLISECONDS)
            case Swipe(x, y, x2, y2) if drags:
                mouse.move(x, y)
                mouse.down()
                mouse.move(x2, y2, steps=DRAG_STEPS)
                mouse.up()
            case Swipe(x, y, x2, y2):
                mouse.move(x, y)
                mouse.wheel(x - x2, y - y2)
            case Type(text, enter):
                page.keyboard.type(text + "\n" * enter)
            case Key(name) if name in _KEYS:
                page.keyboard.press(_KEYS[name])
            case Key() | OpenApp():
                return f"a web page cannot do {action}"
            case Wait(seconds):
                page.wait_for_timeout(1000 * min(seconds, MAX_SECONDS))
            case Back():
                if page.go_back() is None and page.url == "about:blank":  # where every new tab begins
                    page.go_forward()
                    return "there is no earlier page"
    return ""
