from collections import Counter
from contextlib import closing

import pytest

from rollout import Candidate, Tap, Task, Type
from rollout.devices.dom import read_elements
from rollout.devices.guessing import guess_lesson
from rollout.devices.miniwob import MiniWoB
from rollout.elements import Element
from rollout.formats.elements import Elements
from rollout.pool import Job, Limits, Pool

pytestmark = pytest.mark.usefixtures("chromium")

PAGE = """<body style="margin: 0; font-size: 9px">
<p>Hello <b>big</b> world</p>
<label>Name</label><input value="Zoë" style="width: 30px">
<input type="password" placeholder="PIN" value="1234" style="width: 30px">
<label><input type="checkbox" checked>Remember</label>
<button disabled>Off</button><span id="listens">More</span><img alt="Logo" width="9" height="9">
<p hidden>Hidden</p><p style="visibility: hidden">Unseen</p><p aria-hidden="true">Silent</p>
<div style="height: 12px; overflow: auto"><div style="height: 40px">First</div><a href="#">Clipped</a></div>
<button style="position: absolute; left: 0; top: 170px; width: 100px; height: 30px">Half</button>
<button style="position: absolute; left: 110px; top: 170px; height: 30px">Under</button>
<div style="position: absolute; left: 30px; top: 170px; width: 130px; height: 30px; background: red"></div>
<button style="position: absolute; top: 900px">Below</button>
<script>document.getElementById("listens").addEventListener("click", () => {})</script>"""


@pytest.fixture
def browser():
    with closing(MiniWoB()) as device:
        yield device


def test_a_page_reads_as_it_would_to_a_screen_reader(browser):
    assert browser.reset(Task("click-test", 0)).elements is None
    browser._page.set_content(PAGE)
    elements = read_elements(browser._page)
    assert [(each.role, each.text, each.description, each.state) for each in elements] == [
        ("text", "Hello big world", "", ()),
        ("field", "Zoë", "Name", ("clickable",)),
        ("field", "****", "PIN", ("clickable", "password")),
        ("checkbox", "", "Remember", ("clickable", "checked")),
        ("button", "Off", "", ("clickable", "disabled")),
        ("button", "More", "", ("clickable",)),
        ("image", "", "Logo", ()),
        ("list", "", "", ("scrollable",)),
        ("text", "First", "", ()),
        ("button", "Half", "", ("clickable",)),
    ]
    assert elements[-1].centre[0] < 30  # where it is not covered


def test_the_demonstrator_guesses_and_repeats_no_step(browser):
    browser.show_elements(True)
    seen = browser.reset(Task("login-user", 0))
    name, password = seen.instruction.split('"')[1::2]
    first, second, button = (element.centre for element in seen.elements)
    typing = [Type(text, at=field) for field in (first, second) for text in (name, password)]
    assert Counter(move.action for move in browser.lesson(True).moves) == dict.fromkeys([*typing, Tap(*button)], 4)
    browser.step(Tap(*first)), browser.step(Type(name))
    assert Counter(move.action for move in browser.lesson(True).moves) == dict.fromkeys([*typing[2:], Tap(*button)], 4)


def test_the_demonstrator_leans_to_whole_words_of_the_instruction():
    names = ["Al", "Alan", "LOG IN", "", "Submit"]
    controls = [Element("button", (0, row, 8, row), name, state=("clickable",)) for row, name in enumerate(names)]
    counts = Counter(move.action for move in guess_lesson("Pick Alan, and log in.", controls).moves)
    assert [counts[Tap(*control.centre)] for control in controls] == [1, 4, 4, 1, 1]


def test_replies_that_name_elements_log_in_and_each_tap_is_charged():
    def act(turns):
        (state,) = (turn.state for turn in turns)
        name, password = state.instruction.split('"')[1::2]
        text = [f'type "{name}" into "Username"', f'type "{password}" into "Password"', 'tap "Login"']
        text = text[len(state.history)]
        return [(Candidate(text, Elements().parse(text, *state.screen.size, elements=state.elements)),)]

    with Pool({"page": MiniWoB}, Limits(), elements=True) as pool:
        assert not pool.start()
        ((episode,),) = pool.collect([Job(Task("login-user", 1), 8, act, 0)])
    assert episode.success and (len(episode.steps), episode.device_steps) == (3, 5)
