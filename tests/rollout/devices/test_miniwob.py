from contextlib import closing

import pytest
from helpers import read_metrics, train

from coach.recipe.loading import load_recipe
from rollout import Finish, InputError, Key, Swipe, Tap, Task, Type
from rollout.devices import check_device
from rollout.devices.miniwob import MiniWoB


@pytest.fixture
def browser():
    with closing(MiniWoB()) as device:
        yield device


def click(device, word):
    return device.step(next(move.action for move in device.lesson(guess=True).moves if move.thought == word))


@pytest.mark.usefixtures("chromium")
def test_a_seed_fixes_the_page_and_the_right_click_scores_exactly_one(browser):
    check_device(browser, Task("click-test", 0))
    first = browser.reset(Task("click-test-2", 3))
    assert first.instruction == "Click button ONE." and first.screenshot.size == (160, 210)
    assert click(browser, "two").done and browser.judge().score == 0
    assert browser.reset(Task("click-test-2", 4)).screenshot != first.screenshot
    assert not browser.step(Finish()).done and browser.judge().score == 0
    assert browser.reset(Task("click-test-2", 3)).screenshot == first.screenshot
    assert click(browser, "one").done and browser.judge().score == 1


@pytest.mark.usefixtures("chromium")
def test_typing_reaches_the_page_and_a_slow_policy_does_not_time_out(browser):
    browser.reset(Task("click-test", 0))
    browser._page.clock.install()
    name = browser.reset(Task("enter-text", 1)).instruction.split('"')[1]
    browser._page.clock.fast_forward(60_000)
    click(browser, "input")
    browser.step(Type(name))
    click(browser, "submit")
    assert browser.judge().success


@pytest.mark.usefixtures("chromium")
def test_cloning_then_ssma_runs(tmp_path):
    tasks = ("tasks.train=click-tab", "device.count=2")
    train(tmp_path / "start", *tasks, "actor.lr_warmup=0", recipe="miniwob-start")
    train(tmp_path / "run", *tasks, f"model.name={tmp_path}/start", recipe="miniwob")
    row = read_metrics(tmp_path / "run")[-1]
    assert (row["train/episodes"], row["train/faults"], row["device_resets"]) == (4, 0, 8)


def test_a_missing_browser_is_named():
    with pytest.raises(InputError, match="there is no program /absent/chromium"):
        MiniWoB(chromium="/absent/chromium")


@pytest.mark.usefixtures("chromium")
@pytest.mark.parametrize("template", load_recipe("miniwob").tasks.train)
def test_the_recipes_pages_look_the_same_without_a_reload(browser, template):
    with closing(MiniWoB(reload=False)) as reused:
        for seed in range(4):
            assert reused.reset(Task(template, seed)) == browser.reset(Task(template, seed))
            reused.step(reused.lesson(guess=True).moves[-1].action if seed % 2 else Tap(1, 1))


@pytest.mark.usefixtures("chromium")
def test_keys_and_drags_reach_the_page_and_the_rest_is_refused(browser):
    browser.reset(Task("enter-text", 1))
    click(browser, "input")
    for action in (Type("abc"), Key("dpad_left"), Key("del")):
        assert not browser.step(action).refused
    assert browser._page.input_value("#tt") == "ac" and browser.step(Key("volume_up")).refused
    browser.reset(Task("drag-box", 0))
    box = browser._page.locator("#draggableSmall")
    x, y = (int(box.bounding_box()[axis]) for axis in "xy")
    browser.step(Swipe(x + 5, y + 5, x + 5, y + 15))
    assert box.bounding_box()["y"] == pytest.approx(y + 10, abs=1)
