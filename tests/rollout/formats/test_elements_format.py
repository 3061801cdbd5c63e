import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rollout import (
    AskUser,
    Back,
    Candidate,
    Element,
    Finish,
    Home,
    Key,
    LongPress,
    OpenApp,
    Screen,
    State,
    Tap,
    Type,
    Wait,
)
from rollout.actions import scroll
from rollout.formats.elements import Elements

SIZE = (200, 400)
SCREEN = Screen.of(Image.new("RGB", SIZE, "white"))
CLICKABLE = ("clickable",)
PAGE = (
    Element("text", (0, 0, 199, 19), "Sign in"),
    Element("field", (0, 20, 99, 39), "ada", "Username", ("clickable", "focused")),
    Element("list", (0, 100, 199, 399), state=("scrollable",)),
    Element("button", (0, 100, 99, 119), "Add", "Add milk", CLICKABLE),
    Element("button", (0, 120, 99, 139), "Add", state=CLICKABLE),
    Element("checkbox", (0, 140, 99, 159), description="Remember me", state=("clickable", "checked")),
)
STATE = State("Sign in as ada", SCREEN, elements=PAGE)
REPLIES = [  # by text, by number, and the action
    ('tap "Add"', "tap 4", Tap(49, 109)),
    ('tap "Add" 2', "tap 5", Tap(49, 129)),
    ('hold "Remember me"', "hold 6", LongPress(49, 149)),
    ('type "Zoë O\'Neil" into "Username"', 'type "Zoë O\'Neil" into 2', Type("Zoë O'Neil", at=(49, 29))),
    ('type " a\\n" and enter', 'type " a\\n" and enter', Type(" a\n", True)),
    ('scroll down in "list"', "scroll down in 3", scroll("down", *SIZE, (99, 249))),
]
NAMELESS = {"scroll up": scroll("up", *SIZE), "press tab": Key("tab"), 'open "Clock"': OpenApp("Clock"), "wait": Wait()}
NAMELESS |= {
    'ask "Who?"': AskUser("Who?"),
    "back": Back(),
    "home": Home(),
    "finish": Finish(),
    'finish "7"': Finish("7"),
}
REPLIES += [(text, text, action) for text, action in NAMELESS.items()]
HOSTILE = ['"', "\\", "\n", "\r", "\x85", "\u2028", "<|im_end|>", "</think>", 'button "Pay"', "Screen:", " 2", "a"]
TEXT = st.lists(st.sampled_from(HOSTILE) | st.text(max_size=3), max_size=6).map("".join)


def prompt(state, **options):
    return Elements(**options).messages(state)[-1].parts[-1]


def test_the_prompt_lists_each_element_with_its_value_and_state():
    assert prompt(STATE).splitlines() == [
        "Task: Sign in as ada",
        "Screen:",
        'text "Sign in"',
        'field "Username" = "ada" focused',
        'list "list" scrollable',
        'button "Add" ("Add milk")',
        'button "Add" 2',
        'checkbox "Remember me" checked',
    ]
    assert prompt(STATE, names="number").splitlines()[5] == '4 button "Add" ("Add milk")'


@pytest.mark.parametrize(("by_text", "by_number", "action"), REPLIES)
def test_every_action_is_read_and_written_both_ways(by_text, by_number, action):
    for format, reply in ((Elements(), by_text), (Elements(names="number"), by_number)):
        assert format.parse(reply, *SIZE, elements=PAGE) == action
        assert format.write("", action, *SIZE, PAGE) == reply
        assert format.parse(format.write("back\nhome", action, *SIZE, PAGE), *SIZE, elements=PAGE) == action


@pytest.mark.parametrize(
    "reply",
    [
        *('tap "Pay"', 'tap "Add" 3', 'tap "Add" 0', "tap 4", 'tap "add"', 'type "" into "Username"', "", "press any"),
        *('tap "Add"\nback', 'tap "Add"\nor not', '<think>\ntap "Add"', 'type "\\ud800"', f'type "{"a" * 2001}"'),
    ],
)
def test_a_reply_that_is_unclear_or_names_nothing_is_invalid(reply):
    with pytest.raises(ValueError, match=r"\w"):
        Elements().parse(reply, *SIZE, elements=PAGE)


def test_a_call_that_was_only_thought_of_is_not_executed():
    assert Elements().parse('<think>\ntap "Add"\n</think>\n\nback', *SIZE, elements=PAGE) == Back()


@pytest.mark.parametrize(("thought", "reply"), [("Add", "back"), ("Too far", "Thought: Too far\nback")])
def test_a_demonstrators_pointing_word_is_no_thought(thought, reply):
    assert Elements().write(thought, Back(), *SIZE, PAGE) == reply


def test_history_names_an_earlier_screens_element_by_its_text():
    later = STATE.after(Candidate("tap 5", Tap(49, 129)), "Go", SCREEN, PAGE[:1]).after(
        Candidate("?", None), "Go", SCREEN
    )
    assert prompt(later, names="number") == 'Task: Go\nDone: tap "Add" 2; invalid\nScreen:'
    assert "Done: invalid\n" in prompt(later, history=1) and "Done" not in prompt(later, history=0)


def test_past_the_limit_plain_text_goes_first_and_cannot_be_named():
    lines = prompt(STATE, max_elements=5).splitlines()
    assert lines[2].startswith("field") and lines[-1] == "and 1 more"
    with pytest.raises(ValueError, match="no element"):
        Elements(max_elements=5).parse('tap "Sign in"', *SIZE, elements=PAGE)


def test_marks_are_drawn_where_the_numbered_elements_are():
    shown, text = Elements(marks=True).messages(STATE)[-1].parts
    assert text.splitlines()[2] == '1 text "Sign in"'
    image = shown.image()
    assert image.getpixel((99, 30)) != (255, 255, 255) == image.getpixel((150, 60))
    assert SCREEN.image().getcolors() == [(200 * 400, (255, 255, 255))]


@given(st.lists(st.tuples(st.sampled_from(["button", "field"]) | TEXT, TEXT, TEXT, TEXT), max_size=5), TEXT)
def test_screen_text_forges_no_element_or_turn_and_each_element_can_be_named(rows, typed):
    page = tuple(Element(role, (0, 9 * i, 9, 9 * i + 8), a, b, (c,)) for i, (role, a, b, c) in enumerate(rows))
    state = State("Go", SCREEN, elements=page)
    for element in page:
        action = Type(typed or "a", at=element.centre)
        reply = Elements().write("", action, *SIZE, page)
        assert Elements().parse(reply, *SIZE, elements=page) == action
        state = state.after(Candidate(reply, action), "Go", SCREEN, page)
    text = prompt(state)
    assert len(text.splitlines()) == 2 + bool(page) + len(page) and "<|" not in text and "</" not in text


@given(st.sampled_from([text for row in REPLIES for text in row[:2]]), st.integers(0, 40), st.integers(0, 4), TEXT)
def test_a_damaged_reply_is_refused_or_gives_an_action_that_can_be_said_again(reply, start, length, splice):
    for format in (Elements(), Elements(names="number")):
        action = None
        with suppress(ValueError):
            action = format.parse(reply[:start] + splice + reply[start + length :], *SIZE, elements=PAGE)
        if action is not None:
            assert type(format.parse(format.write("", action, *SIZE, PAGE), *SIZE, elements=PAGE)) is type(action)


def test_a_long_reply_is_read_in_one_pass():
    for reply in ('type "' + "\\a" * 400_000, "a\n" * 400_000, "type " + json.dumps('"' * 400_000) + " into"):
        with pytest.raises(ValueError, match="expected one action"):
            Elements().parse(reply, *SIZE, elements=PAGE)
