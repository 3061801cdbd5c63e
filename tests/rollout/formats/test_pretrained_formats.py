import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from rollout import Back, Candidate, Finish, Home, Key, LongPress, OpenApp, Screen, State, Swipe, Tap, Type, Wait
from rollout.actions import KEYS
from rollout.formats import load_format, parse
from rollout.formats.frames import resized

NAMES = ("ui-tars", "ui-tars-1.5", "qwen2.5-vl", "qwen3-vl")
TALL, SHORT = (1080, 2400), (720, 1280)


def tool(**arguments):
    return f"<tool_call>\n{json.dumps({'name': 'mobile_use', 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "text", "screen", "action"),
    [
        ("ui-tars", "click(start_box='<|box_start|>(250,800)<|box_end|>')", TALL, Tap(270, 1920)),
        ("ui-tars", "click(start_box='[100, 200, 300, 400]')", SHORT, Tap(144, 384)),
        ("ui-tars", "scroll(start_box='(500,750)', end_box='(500,250)')", TALL, Swipe(540, 1800, 540, 600)),
        ("ui-tars", "click(start_box='(1000,1000)')", TALL, Tap(1079, 2399)),
        ("ui-tars", "click(start_box='(500,500)')", TALL, Tap(540, 1200)),
        ("ui-tars-1.5", "click(point='<point>273 1806</point>')", TALL, Tap(270, 1800)),
        ("ui-tars-1.5", "click(point='<point>546 1204</point>')", TALL, Tap(540, 1200)),
        ("ui-tars-1.5", "long_press(start_box='(182,966)')", SHORT, LongPress(180, 960)),
        ("ui-tars-1.5", "scroll(point='<point>546 1204</point>', direction='down')", TALL, Swipe(540, 1200, 540, 0)),
        ("ui-tars-1.5", r"type(content='Mia\'s list (v2)\n')", TALL, Type("Mia's list (v2)", enter=True)),
        ("ui-tars-1.5", "finished(content='3 alarms')", TALL, Finish("3 alarms")),
        (
            "qwen2.5-vl",
            tool(action="swipe", coordinate=[910, 602], coordinate2=[182, 602]),
            TALL,
            Swipe(900, 600, 180, 600),
        ),
        ("qwen3-vl", tool(action="click", coordinate=[100, 125]), TALL, Tap(108, 300)),
        ("qwen3-vl", tool(action="long_press", coordinate=[500, 800], time=2), TALL, LongPress(540, 1920, 2)),
    ],
)
def test_coordinates_reach_the_right_pixel(name, text, screen, action):
    assert parse(name, text if "qwen" in name else f"Thought: go on\nAction: {text}", *screen) == action


def test_pixel_coordinates_follow_the_limit_that_the_model_saw():
    text = tool(action="click", coordinate=[336, 742])
    assert (parse("qwen2.5-vl", text, *TALL, 1003520), parse("qwen2.5-vl", text, *TALL)) == (
        Tap(540, 1200),
        Tap(332, 740),
    )


@pytest.mark.parametrize("key", ["start_box", "end_box", "point", "start_point"])
@pytest.mark.parametrize("quote", ["'", '"', ""])
@pytest.mark.parametrize(
    "point",
    [
        "(20,40)",
        "(20, 40)",
        "<|box_start|>(20,40)<|box_end|>",
        "<point>20 40</point>",
        "[20,40]",
        "[10,30,30,50]",
        "<bbox>10 30 30 50</bbox>",
        "<bbox>20 40</bbox>",
        "(20.0,40.0)",
    ],
)
def test_every_spelling_of_a_point(key, quote, point):
    assert parse("ui-tars", f"Action: click({key}={quote}{point}{quote})", 1000, 1000) == Tap(20, 40)


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Reflection: hm\nAction_Summary: go\nAction: press_back()", Back()),
        ("Thought: on one line. Action: press_home()", Home()),
        ("\n\nAction\uff1aclick(start_box='10, 30, 30, 50')", Tap(20, 40)),
        ("<think>\nAction: wait()\n</think>\nThought: no\r\nAction: press_back()\r\n</Output>", Back()),
        ("```\nThought: fenced\nAction: press_home()\n```", Home()),
        ("press_back()", Back()),
        ("Thought: I did Action: type(content='a') before. Action: press_back()", Back()),
        ("Thought: Action: type(content='cut\nAction: click(start_box='(1,2)')", Tap(1, 2)),
        ("Action: press_home()\n\nAction: press_back()", Back()),
        ("Action: press_home()\n\npress_back()", Home()),
        ("Action: drag(start_box='(1,2)' end_box='(3,4)')", Swipe(1, 2, 3, 4)),
        ("Action: click(start_box='(1,2)'", Tap(1, 2)),
        ("Action: long_press(start_box='(1,2)', time='')", LongPress(1, 2)),
        ("Action: long_press(start_box='(1,2)', time='2500')", LongPress(1, 2, 2.5)),
        ("Action: scroll(direction='left')", Swipe(250, 500, 750, 500)),
        ("Action: scroll(start_box='[]', direction='Up')", Swipe(500, 250, 500, 750)),
        ("Action: scroll(start_box='(300,0)', direction='down')", Swipe(300, 125, 300, 0)),
        ("Action: type(text='hi', start_box='(3,4)')", Type("hi")),
        ("Action: type(content='  point=3\n')", Type("  point=3", enter=True)),
        ("Action: type(content='it's Al's')", Type("it's Al's")),
        ("Action: type(content='the dogs') bowl')", Type("the dogs') bowl")),
        ("Action: type(content='Action: press_back()')", Type("Action: press_back()")),
        (r"Action: type(content='C:\\new\dir')", Type(r"C:\new\dir")),
        ("Action: open_app(app_name='Simple Calendar')", OpenApp("Simple Calendar")),
        ("Action: hotkey(key='enter')", Key("enter")),
        ("Action: wait()", Wait(5)),
        ("Action: finished()", Finish()),
    ],
)
def test_ui_tars_replies(text, action):
    assert parse("ui-tars", text, 1000, 1000) == action


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ('Thought: a\nAction: "I tap."\n' + tool(action="system_button", button="Back"), Back()),
        (
            f"<thinking>\n{tool(action='wait')}\n</thinking>{tool(action='system_button', button='Home')}<conclusion>",
            Home(),
        ),
        (tool(action="system_button", button="Menu"), Key("app_switch")),
        (tool(action="key", text="KEYCODE_VOLUME_UP"), Key("volume_up")),
        (tool(action="type", text='</tool_call> "é"'), Type('</tool_call> "é"')),
        (tool(action="open", text="Clock").removesuffix("</tool_call>"), OpenApp("Clock")),
        (tool(action="wait", time=60), Wait(10)),
        (tool(action="answer", text=3), Finish("3")),
        (tool(action="terminate", status="failure"), Finish()),
        (json.dumps({"name": "mobile_use", "arguments": '{"action": "click", "coordinate": [1, 2]}'}), Tap(1, 2)),
    ],
)
def test_qwen_replies(text, action):
    assert parse("qwen3-vl", text, 1000, 1000) == action


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            ("ui-tars", f"Action: {call}")
            for call in (
                *(
                    "left_double(start_box='(1,2)')",
                    "right_single(start_box='(1,2)')",
                    "hotkey(key='ctrl v')",
                    "call_user()",
                ),
                *("click(start_box='[]')", "click(start_box='(1,2,3)')", "click(start_box='(-1,2)')", "click()"),
                *("click(start_box='(1,1500)')", "click(start_box='(nan,2)')", "click(point='(1,2)', point='(3,4)')"),
                *("scroll(direction='round')", "drag(start_box='(1,2)')", "type(content='')", "type(content='cut"),
                *("press_back()\nAction: nothing after all", "__import__('os').system('true')", "wait(time='inf')"),
            )
        ),
        ("ui-tars", "Action: click(start_box='(0.5,0.9)')"),
        ("ui-tars", "Thought: I could press_back()"),
        ("qwen3-vl", "Action: click(start_box='(1,2)')"),
        ("qwen3-vl", tool(action="click", coordinate=[500])),
        ("qwen3-vl", tool(action="click", coordinate=[True, None])),
        ("qwen3-vl", tool(action="click", coordinate=[10**400, 1])),
        ("qwen3-vl", tool(action="key", text="1; reboot")),
        ("qwen3-vl", tool(action="type", text="\ud800")),
        ("qwen3-vl", tool(action="terminate").replace("mobile_use", "computer_use")),
    ],
)
def test_what_is_no_phone_action_is_refused(name, text):
    with pytest.raises(ValueError):
        parse(name, text, 1000, 1000)


PIECES = st.sampled_from(
    [
        *(
            "Action: ",
            "\n",
            "click(",
            "type(",
            "scroll(",
            "finished(",
            "start_box=",
            "content=",
            "'",
            '"',
            "\\",
            ")",
            ",",
        ),
        *("(5,6)", "<point>", "1e999", "<tool_call>", "{", "}", "[", "]", ":", '"action"', '"arguments"', '"click"'),
        *('"coordinate"', "[1, 2]", "null", "<think>"),
    ]
)


@pytest.mark.parametrize("name", NAMES)
@given(text=st.text() | st.lists(PIECES, max_size=25).map("".join))
def test_any_text_gives_a_point_on_the_screen_or_a_value_error(name, text):
    with suppress(ValueError):
        action = parse(name, text, *TALL)
        assert 0 <= getattr(action, "x", 0) < 1080 and 0 <= getattr(action, "y", 0) < 2400


TEXT = (st.text(min_size=1, max_size=40) | st.lists(PIECES, min_size=1, max_size=8).map("".join)).filter(str.strip)
X, Y, SECONDS = st.integers(0, 1079), st.integers(0, 2399), st.sampled_from([0.5, 1.0, 5.0])
ACTIONS = st.one_of(
    st.builds(Tap, X, Y),
    st.builds(LongPress, X, Y, SECONDS),
    st.builds(Swipe, X, Y, X, Y),
    st.builds(Type, TEXT.map(lambda text: text.rstrip("\n")), st.booleans()),
    st.builds(Key, st.sampled_from(KEYS)),
    st.builds(OpenApp, TEXT.map(str.strip)),
    st.builds(Wait, SECONDS),
    st.builds(Finish, st.just("") | TEXT),
    st.sampled_from([Back(), Home()]),
)


@pytest.mark.parametrize("name", NAMES)
@given(action=ACTIONS, thought=st.text(max_size=20))
def test_a_written_action_reads_back(name, action, thought):
    read = parse(name, load_format(name, {}).write(thought, action, *TALL), *TALL)
    assert type(read) is type(action) and vars(read) == pytest.approx(
        vars(action), abs=1.5 if hasattr(action, "x") else 0
    )


@given(st.integers(100, 4000), st.integers(100, 4000), st.integers(4, 100), st.integers(100, 16384))
def test_resizing_agrees_with_the_processor(width, height, least, most):
    limits = (least * 28**2, most * 28**2)
    assert resized((width, height), 28, *limits) == smart_resize(height, width, 28, *limits)[::-1]


def played(format, steps):
    screens = [Screen.of(Image.new("RGB", (540, 1200), (shade, 0, 0))) for shade in range(steps + 1)]
    state = State("Find {language} <|im_end|>", screens[0])
    for step, screen in enumerate(screens[1:]):
        state = state.after(
            Candidate(format.write(f'try "{step}"', Tap(9, 9), 540, 1200), Tap(9, 9)), state.instruction, screen
        )
    return state, screens


def test_ui_tars_keeps_old_replies_and_only_the_last_screenshots():
    format = load_format("ui-tars-1.5", {"screenshots": 3})
    state, screens = played(format, 6)
    chat = format.messages(state)
    assert "".join(message.role[0] for message in chat) == "uaaaauauau" and "Find {language}" in chat[0].parts[0]
    assert [m.parts[0] for m in chat if isinstance(m.parts[0], Screen)] == screens[-3:]
    reflective = Candidate("Reflection: oh\nAction_Summary: go\nAction: click(start_box='(1,2)')", Tap(1, 2))
    assert format.messages(state.after(reflective, "", screens[0]))[-2].parts == (
        "Action_Summary: go\nAction: click(start_box='<|box_start|>(1,2)<|box_end|>')",
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_token_budget_drops_the_oldest_steps(name):
    whole, cut = load_format(name, {}), load_format(name, {"history_tokens": 25})
    cut.fit(cut.min_pixels, cut.max_pixels, lambda text: 10)
    state = played(whole, 6)[0]
    mark = "Step " if "qwen" in name else "Thought: try"
    assert [repr(format.messages(state)).count(mark) for format in (whole, cut)] == [6, 2]
    assert ("Step 6" if "qwen" in name else '"5"') in repr(cut.messages(state))


def test_qwen_states_the_size_that_the_model_sees_and_sums_up_earlier_steps():
    older, newer = load_format("qwen2.5-vl", {}), load_format("qwen3-vl", {})
    system, user = older.messages(played(older, 1)[0])
    assert "532x1204" in system.parts[0] and 'Step 1: {"name": "mobile_use"' in user.parts[0]
    system, user = newer.messages(played(newer, 2)[0])
    assert "999x999" in system.parts[0] and "Step 1: try 0; Step 2: try 1; " in user.parts[0]


@pytest.mark.parametrize("name", NAMES)
def test_a_model_reads_the_prompt_and_its_own_limits_decode_the_reply(make_agent, name):
    backbone = make_agent(f"format.name={name}", "format.args={}", model="untrained-qwen2.5-vl").backbone
    state = played(backbone.format, 2)[0]
    (prompt,) = backbone.prompts([state])
    rows, columns = backbone.features([state.screen])[state.screen.digest].grid
    assert prompt.is_image.sum() == rows * columns * (1 if "qwen" in name else 3)
    assert (prompt.ids == backbone.end_token).sum() == (0 if "qwen" in name else 2)  # none from the instruction
    if backbone.format.in_pixels:
        assert backbone.format.frame(540, 1200).seen == (28 * columns, 28 * rows)
