import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from prm.hindsight import hindsight_labels
from rollout import Back, Candidate, Episode, Outcome, Screen, State, Step, Tap, Task


def labels(screens, won=False, back=(), invalid=(), end="out_of_steps"):
    """`screens` has a letter for each one seen. Gives a character for each step, with "?" for no label."""
    states = [State("Buy", Screen.of(Image.new("RGB", (2, 2), (ord(name), 0, 0)))) for name in screens]
    actions = [None if row in invalid else Back() if row in back else Tap(0, 0) for row in range(len(screens) - 1)]
    steps = tuple(Step(state, (Candidate("", action),)) for state, action in zip(states, actions, strict=False))
    found = hindsight_labels(Episode(Task("", 0), steps, end, Outcome(float(won)), last_state=states[-1]))
    return "".join("?" if math.isnan(label) else str(int(label)) for label in found)


@pytest.mark.parametrize(
    ("screens", "options", "wanted"),
    [
        ("abcd", {"won": True}, "111"),
        ("abcd", {}, "???"),
        ("abac", {"back": [1]}, "0??"),
        ("abac", {"back": [1], "won": True}, "0?1"),
        ("abac", {"won": True}, "111"),  # the visit may have changed what no screen shows
        ("ababc", {}, "0???"),
        ("aab", {"won": True}, "?1"),
        ("aaab", {}, "0??"),
        ("abcdab", {"won": True}, "11111"),
        ("aab", {"invalid": [0], "won": True}, "?1"),
        ("abb", {"won": True, "end": "finished"}, "11"),  # a finish leaves the screen as it was
    ],
)
def test_labels_on_paper(screens, options, wanted):
    assert labels(screens, **options) == wanted


@given(st.text("abc", min_size=2, max_size=12), st.sets(st.integers(0, 10)), st.sets(st.integers(0, 10)))
def test_a_failure_approves_nothing_and_rejects_what_a_success_would(screens, back, invalid):
    lost, won = (labels(screens, each, back, invalid) for each in (False, True))
    assert lost == won.replace("1", "?") and all(won[row] == "?" for row in invalid if row < len(won))
