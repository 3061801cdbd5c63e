"""Whether a sampled action is the one that a demonstration shows.

Published scorers differ. OS-Atlas and GUI-R1 scale each axis apart, which lets a tap on a phone miss by twice as much
in height. They also split text only at spaces, and accept part of an app's name. UI-R1 checks no text, name or
direction. CGL gives part of a reward near a point, and compares text letter by letter.

Here a token is a word, two neighbouring characters of Chinese, Japanese or Korean, or three of Thai, Lao, Khmer or
Burmese. Case, width, Unicode's forms, invisible characters and punctuation around a word never matter, nor do spaces
in a name. Accents do. Empty text matches only empty text, but an empty answer accepts any. Where GUI-R1 kept only a
first word, the right first word is enough. A box without an area counts as none.
"""

import math

from rollout.actions import Action, AskUser, Finish, LongPress, OpenApp, Swipe, Tap, Type, Wait, revealed_side
from rollout.data.wording import FirstWord, app_key, token_f1
from rollout.elements import Box

FULL_REWARD = 2
NEAR = 0.14  # of the screen's width
SAME_TEXT = 0.5  # token F1


def step_reward(action: Action | None, shown: Action, size: tuple[int, int], box: Box | None = None) -> int:
    """1 for the right type of action, and 1 more for the right argument."""
    return 0 if action is None or type(action) is not type(shown) else 1 + matches(action, shown, size, box)


def matches(action: Action, shown: Action, size: tuple[int, int], box: Box | None = None) -> bool:
    """A touch must be inside the `box` or, without one that has an area, near the shown point."""
    match action, shown:
        case (Tap(x, y), Tap(x2, y2)) | (LongPress(x, y), LongPress(x2, y2)):
            if box and box[0] < box[2] and box[1] < box[3]:
                return box[0] <= x <= box[2] and box[1] <= y <= box[3]
            return math.hypot(x - x2, y - y2) < NEAR * size[0]
        case (Swipe() as one, Swipe() as other):
            return _side(one) == _side(other)
        case Type(text), Type(wanted):
            return any(token_f1(part, wanted) >= SAME_TEXT for part in _compared(text, wanted))
        case OpenApp(name), OpenApp(wanted):
            return app_key(wanted) in map(app_key, _compared(name, wanted))
        case Finish(answer), Finish(wanted):
            return not wanted.strip() or token_f1(answer, wanted) >= SAME_TEXT
        case (Wait(), Wait()) | (AskUser(), AskUser()):
            return True
    return action == shown


def _side(swipe: Swipe) -> str:
    """A finger that does not move reveals none."""
    return "" if (swipe.x, swipe.y) == (swipe.x2, swipe.y2) else revealed_side(swipe)


def _compared(text: str, wanted: str) -> list[str]:
    """The whole text, and as much of it as the data set kept."""
    return [text, *text.split()[:1]] if isinstance(wanted, FirstWord) else [text]
