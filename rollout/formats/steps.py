"""A planner's step in words, and the action of one that needs no pointing."""

import re

from rollout.actions import (
    DIRECTIONS,
    MAX_TEXT,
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
    scroll,
)
from rollout.formats.pretrained import read_app, read_key, read_question, read_text, read_typing

# Each verb, and the actions that a grounder may make of it.
VERBS: dict[str, tuple[type, ...]] = {
    "tap": (Tap,),
    "hold": (LongPress,),
    "scroll": (Swipe,),
    "type": (Type,),
    "open": (OpenApp, Tap),
    "press": (Key, Back, Home, Tap),
    "wait": (Wait,),
    "back": (Back, Tap),
    "home": (Home,),
    "ask": (AskUser,),
    "finish": (Finish,),
}
TOUCHES = ("tap", "hold")

_SYNONYMS = {"click": "tap", "long press": "hold", "long_press": "hold", "long-press": "hold", "ask_user": "ask"}
_STEP = re.compile(rf"({'|'.join([*_SYNONYMS, *VERBS])})(?:[\s:]++(.*+)|\.?)", re.IGNORECASE | re.DOTALL | re.ASCII)
_QUOTED = re.compile(r'"(.*)"|“(.*)”', re.DOTALL)


def read_step(text: str) -> Intent:
    """Raises ValueError unless it starts with a verb and has what that verb needs."""
    if not (found := _STEP.fullmatch(read_text(text).strip())):
        raise ValueError(f"no step in {text[:80]!r}; start it with one of {', '.join(VERBS)}")
    verb = found[1].lower()
    intent = Intent(_SYNONYMS.get(verb, verb), (found[2] or "").strip())
    if intent.verb not in TOUCHES:
        literal_action(intent, (100, 100))
    elif not 0 < len(intent.target) <= MAX_TEXT:
        raise ValueError(f"{intent.verb} takes 1 to {MAX_TEXT} characters that say where")
    return intent


def literal_action(intent: Intent, size: tuple[int, int]) -> Action:
    quoted = _QUOTED.fullmatch(intent.target)
    text = quoted[quoted.lastindex or 1] if quoted else intent.target
    match intent.verb:
        case "scroll" if sides := [word for word in re.findall(r"\w+", text.lower()) if word in DIRECTIONS]:
            return scroll(sides[0], *size)
        case "type":
            return read_typing(text)
        case "open":
            return read_app(text.removesuffix("."))
        case "press":
            return read_key(text.removesuffix("."))
        case "ask":
            return read_question(text)
        case "finish":
            return Finish(text)
        case "wait" | "back" | "home":
            return Wait() if intent.verb == "wait" else Back() if intent.verb == "back" else Home()
    raise ValueError(f"{str(intent)[:80]!r} does not say enough to act on")


def step_of(action: Action, target: str) -> Intent:
    """`target` says in words where a touch lands."""
    match action:
        case Tap() | LongPress() if target.strip():
            return Intent("tap" if isinstance(action, Tap) else "hold", " ".join(target.split()))
        case Swipe():
            return Intent("scroll", revealed_side(action))
        case Type(text, False) if text == " ".join(text.split()):
            return Intent("type", text)
        case OpenApp(name) | Key(name):
            return Intent("open" if isinstance(action, OpenApp) else "press", name)
        case AskUser(text) | Finish(text):
            return Intent("ask" if isinstance(action, AskUser) else "finish", " ".join(text.split()))
        case Wait() | Back() | Home():
            return Intent(type(action).__name__.lower())
    raise ValueError(f"a planner has no words for {action}")
