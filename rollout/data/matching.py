"""Whether a sampled action is the one that a demonstration shows."""

import math
from collections import Counter

from rollout.actions import Action, AskUser, Finish, LongPress, OpenApp, Swipe, Tap, Type, Wait, revealed_side
from rollout.elements import Box

FULL_REWARD = 2
NEAR = 0.14  # of the screen's width
SAME_TEXT = 0.5  # token F1


def step_reward(action: Action | None, shown: Action, size: tuple[int, int], box: Box | None = None) -> int:
    """1 for the right type of action, and 1 more for the right argument."""
    return 0 if action is None or type(action) is not type(shown) else 1 + matches(action, shown, size, box)


def matches(action: Action, shown: Action, size: tuple[int, int], box: Box | None = None) -> bool:
    """A touch must be inside the `box` or, without one, near the shown point."""
    match action, shown:
        case (Tap(x, y), Tap(x2, y2)) | (LongPress(x, y), LongPress(x2, y2)):
            if box:
                return box[0] <= x <= box[2] and box[1] <= y <= box[3]
            return math.hypot(x - x2, y - y2) < NEAR * size[0]
        case (Swipe() as one, Swipe() as other):
            return revealed_side(one) == revealed_side(other)
        case Type(text), Type(wanted):
            return token_f1(text, wanted) >= SAME_TEXT
        case OpenApp(name), OpenApp(wanted):
            return name.casefold().split() == wanted.casefold().split()
        case Finish(answer), Finish(wanted):
            return not wanted or token_f1(answer, wanted) >= SAME_TEXT
        case (Wait(), Wait()) | (AskUser(), AskUser()):
            return True
    return action == shown


def token_f1(text: str, wanted: str) -> float:
    one, other = Counter(text.casefold().split()), Counter(wanted.casefold().split())
    return 2 * (one & other).total() / (one + other).total() if one or other else 1.0
