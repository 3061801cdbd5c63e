import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout import Action, Back, Finish, Home, LongPress, Swipe, Tap, Type
from rollout.actions import DIRECTIONS, scroll
from rollout.formats import parse
from rollout.formats.compact import WORDS, Compact


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("cart tap x50 y25", Tap(545, 612)),
        ("hold x0 y99", LongPress(5, 2388)),
        ("milk scroll down", Swipe(540, 1800, 540, 600)),
        ("type go back home", Type("go back home")),
        (" back\n", Back()),
        ("finish friday 7", Finish("friday 7")),
    ],
)
def test_replies_parse(text, action):
    assert parse("compact", text, 1080, 2400) == action


@pytest.mark.parametrize(
    "text", ["", "tap", "tap x100 y5", "tap y5 x5", "tap x٣ y5", "scroll", "type", "back home", "stapler"]
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError):
        parse("compact", text, 1080, 2400)


def test_an_unknown_format_is_a_value_error():
    with pytest.raises(ValueError, match='Did you mean "compact"'):
        parse("compat", "back", 1, 1)


@given(st.text() | st.lists(st.sampled_from(WORDS[:14]) | st.sampled_from(WORDS), max_size=4).map(" ".join))
def test_any_text_gives_an_action_on_the_screen_or_a_value_error(text):
    try:
        action = parse("compact", text, 96, 224)
    except ValueError:
        return
    assert isinstance(action, Action)
    assert 0 <= getattr(action, "x", 0) < 96 and 0 <= getattr(action, "y", 0) < 224


@given(st.text(), st.integers(32, 4096), st.integers(32, 4096), st.data())
def test_a_written_point_comes_back_within_a_hundredth(thought, width, height, data):
    x, y = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    kind = data.draw(st.sampled_from([Tap, LongPress]))
    back = parse("compact", Compact().write(f"{thought} back", kind(x, y), width, height), width, height)
    assert type(back) is kind and abs(back.x - x) <= width / 100 and abs(back.y - y) <= height / 100


@given(
    st.text(),
    st.sampled_from([Back(), Home(), *(scroll(side, 96, 224) for side in DIRECTIONS)])
    | st.text().map(str.strip).map(Finish)
    | st.text().map(str.strip).filter(bool).map(Type),
)
def test_other_actions_come_back_exactly(thought, action):
    assert parse("compact", Compact().write(thought, action, 96, 224), 96, 224) == action
