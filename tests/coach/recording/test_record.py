import io
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import pytest
import urllib3
from helpers import LIGHT, ROOT, read_metrics, train
from stand_ins.adbd import daemon, free_port
from stand_ins.android import NOTES, Android
from stand_ins.person import Person, guide_blocks

from coach import api
from coach.cli import main
from coach.datasets.runs import read_successes
from rollout import Back, Finish, Key, LongPress, Swipe, Tap, Task, Type
from rollout.devices.phone import Phone
from rollout.types import BY_A_PERSON

LARGE = (1080, 2400)


@contextmanager
def recording(*words, cwd=None):
    command = [sys.executable, "-m", "coach.record", *map(str, words)]
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = re.search(r"http://\S+", server.stdout.readline())
            assert found, server.stderr.read()
            yield found[0]
        finally:
            server.send_signal(signal.SIGINT)
        said, complaints = server.communicate(timeout=60)
        assert server.returncode == 0 and "data.train=" in said and "Traceback" not in complaints, complaints


@pytest.fixture
def tab(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page, errors = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"]).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def test_gestures_on_a_large_screen_are_stored_as_actions(tab, tmp_path):
    with recording(LIGHT, "device.args={width: 1080, height: 2400}", "tasks.max_steps=6", "--out", tmp_path) as url:
        person = Person(tab, url, LARGE)
        person.start("shop.buy")
        box = tab.locator("#screen").bounding_box()
        assert box["y"] >= 0 and box["y"] + box["height"] <= tab.viewport_size["height"]
        person.touch(540, 1200)
        person.press("discard")
        person.start("shop.buy", "Do <b>anything</b>")
        person.touch(100, 2300)
        person.touch(540, 1800, to=(540, 600))
        person.touch(900, 100, milliseconds=800)
        person.type("é <i>")
        person.press("enter")
        person.press("back")
        assert tab.text_content("#instruction") == "Do <b>anything</b>" and tab.locator("#steps li").count() == 6
        assert (
            person.finish()
            == "Saved as a success, on your word. It took 7 steps, and the policy gets only 6: raise max_steps."
        )
        person.start("shop.buy")
        assert person.finish().startswith("Saved as a failure") and tab.is_disabled("#finish")
    own, failed = api.read_episodes(tmp_path)
    tap, swipe, press, *rest = (step.chosen.action for step in own.steps)
    assert (type(tap), type(swipe), type(press)) == (Tap, Swipe, LongPress)
    points = (tap.x, tap.y, swipe.y, swipe.y2, press.x, press.y)
    assert points == pytest.approx((100, 2300, 1800, 600, 900, 100), abs=5)
    assert rest == [Type("é <i>"), Key("enter"), Back(), Finish()] and failed.task.seed == own.task.seed + 1
    assert [len(each.steps) for each in read_successes(tmp_path)] == [7]


def test_a_person_takes_over_from_the_policy_and_only_their_steps_are_taught(tab, tmp_path):
    with recording(LIGHT, "--out", tmp_path) as url:
        person = Person(tab, url, (96, 224))
        person.start("shop.add_to_cart")
        tab.click("#play")
        tab.click("text=Take over")  # while it loads
        person._wait()
        assert tab.locator("#steps li small").all_text_contents() == ["by the policy"]
        person.finish()
        person.start("shop.add_to_cart")
        person.press("one")
        (failed,), twin = api.read_episodes(tmp_path), Phone()
        twin.reset(Task("shop.add_to_cart", failed.task.seed + 1))
        twin.step(twin.lesson().moves[0].action)  # the warm start opens the right app
        while not isinstance(action := twin.lesson().moves[0].action, Finish):
            assert isinstance(action, Tap), action
            twin.step(action)
            person.touch(action.x, action.y)
        assert person.finish() == "Saved as a success."
        assert "shop.add_to_cart (1 solved)" in tab.text_content("#template")
    (shown,) = read_successes(tmp_path)
    assert [step.taught for step in shown.steps] == [False] + [True] * (len(shown.steps) - 1)
    assert list(api.read_episodes(tmp_path))[1].steps[1].chosen.policy_version == BY_A_PERSON


@pytest.mark.slow
def test_only_the_page_itself_may_act_and_only_on_the_screen_that_it_shows(tmp_path):
    with recording(LIGHT, "--out", tmp_path) as url:
        own = {"Origin": url.rstrip("/"), "X-Coach-Server": urllib3.request("GET", url).headers["X-Coach-Server"]}

        def post(path, body, **headers):
            return urllib3.request("POST", url + path, json=body, headers=own | headers)

        start = {"template": "shop.buy"}
        for other in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"X-Coach-Server": "x"},
            {"Host": "a.test"},
        ):
            assert post("start", start, **other).status == 403
        number = post("start", start).json()["number"]
        bad = [
            {"kind": "Tap", "x": 96, "y": 0},
            {"kind": "Intent", "verb": "tap"},
            {"kind": "Type", "text": "a" * 2001},
        ]
        for action in (*bad, {}, {"kind": ["Tap"]}):
            assert post("act", {"number": number, "action": action}).status == 400
        assert post("start", {"template": "music.play"}).status == post("act", []).status == 400
        assert [post("act", {"number": number, "action": {"kind": "Back"}}).status for _ in "ab"] == [200, 400]


def test_a_training_run_takes_no_recordings(tmp_path, capsys):
    (tmp_path / "recipe.yaml").touch()
    assert main(["record", "phone", "--out", str(tmp_path)]) == 2 and "is a training run" in capsys.readouterr().err


def test_the_guide_goes_from_a_web_app_to_an_agent(chromium, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import own_app

    small = {"HuggingFaceTB/SmolLM2-135M-Instruct": "untrained-qwen3-vl", "iterations: 8": "iterations: 1"}
    small |= {
        "iterations: 10": "iterations: 1",
        "episodes: 12}": "episodes: 2}\ntasks: {max_steps: 2}",
        "episodes: 36": "episodes: 2",
        "count: 4": "count: 1",
    }
    figures = own_app.follow(own_app.Reader(tmp_path, free_port(), small), [0], times=1)
    assert figures["compared"] and "Corner Café" in figures["page_after_agent"]
    assert api.read_metrics(tmp_path / "runs" / "warm")[-1]["actor/grad_norm"] > 0
    assert all(api.read_metrics(tmp_path / "runs" / name)[-1]["imitation/grad_norm"] > 0 for name in ("rl", "grpo"))


class WithoutNotes(Android):
    """It lists the notes that have been saved, once their app is installed."""

    features = "shell_v2,cmd"

    def __init__(self):
        super().__init__(LARGE)
        self.packages.remove(NOTES)

    def install(self, apk):
        self.packages.append(zipfile.ZipFile(io.BytesIO(apk)).read("AndroidManifest.xml").decode())

    def run(self, words):
        if words[:2] != ["pm", "clear"]:
            return super().run(words)
        self.notes.clear()
        return "Success\n" if words[2] in self.packages else 1

    def rows(self):
        return (*super().rows(), *(note.partition(":")[0] for note in self.notes))


def test_the_guide_installs_resets_records_and_trains_through_adb(adb, tab, tmp_path):
    with zipfile.ZipFile(tmp_path / "notes.apk", "w") as apk:
        apk.writestr("AndroidManifest.xml", NOTES)
    for _, text in guide_blocks(1)[:2]:
        (tmp_path / text.split()[1]).write_text(text)
    install, record, learn = map(shlex.split, guide_blocks(1)[2][1].splitlines())
    with daemon(android := WithoutNotes()) as serial:
        for words in (["connect", serial], ["-s", serial, *install[1:]]):
            subprocess.run(["adb", "-P", adb.partition(":")[2], *words], cwd=tmp_path, check=True, timeout=60)
        here = [f"device.addresses={serial}", f"device.args.server={adb}", "device.args.settle_seconds=0"]
        with recording(*record[3:], *here, cwd=tmp_path) as url:
            person = Person(tab, url, LARGE)
            for _ in range(2):
                title = person.start("write").rstrip(".").split()[-1]
                assert not android.notes
                person.touch(540, 150)
                person.type(title)
                person.touch(540, 750)
                assert person.finish() == "Saved as a success."
        tiny = ["model={name: untrained-qwen3-vl, device: cpu, max_pixels: 20000}", "format.name=compact"]
        small = ["tasks={train: write, eval: null, max_steps: 1}", "collection.episodes=1", "budget.iterations=1"]
        data = learn[4].replace("runs/", f"{tmp_path}/runs/")
        train(tmp_path / "run", data, *here, *tiny, *small, "collection.max_tokens=4", recipe=tmp_path / learn[3])
    assert read_metrics(tmp_path / "run")[-1]["imitation/grad_norm"] > 0
