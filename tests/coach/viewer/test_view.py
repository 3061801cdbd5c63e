import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from io import BytesIO
from itertools import combinations
from math import dist

import pytest
import urllib3
from aiohttp import web
from helpers import ROOT
from PIL import Image

from coach.algorithms.scores import Scored
from coach.cli import main
from coach.datasets.runs import read_successes
from coach.pages.serving import HOST
from coach.recipe.loading import dump_recipe, load_recipe
from coach.storage.scores import write_scores
from coach.viewer.catalog import Catalog
from coach.viewer.details import describe_episode
from coach.viewer.page import render_page
from coach.viewer.server import build_app
from prm import read_labels
from rollout.actions import Back, Finish, LongPress, Swipe, Tap, Type
from rollout.store import EpisodeStore
from rollout.types import Candidate, Episode, Outcome, Screen, State, Step, Task

MARKUP = '</script><script>document.title="ran"</script><!--<script><img src=x onerror=alert(1)> {{ 1 + 1 }} \u2028é'
PHONE, LARGE, LANDSCAPE = (96, 224), (1080, 2400), (1200, 540)
TAP, SWIPE = Candidate("tap", Tap(24, 56)), Candidate("swipe", Swipe(48, 168, 72, 112))
PRESS, BACK = Candidate("press", LongPress(72, 28)), Candidate("back", Back())
INVALID, FINISH = Candidate(MARKUP, None), Candidate("finish", Finish())


@cache
def screen(size):
    return Screen.of(Image.new("RGB", size, "lightblue"))


def step(*candidates, size=PHONE, executed=0, instruction="Buy milk"):
    return Step(State(instruction, screen(size)), candidates, executed)


def episode(task, *steps, score=1.0):
    return Episode(Task(task, 7), steps or (step(FINISH),), "finished", Outcome(score))


def scored(candidate, count, q, prm, advantage):
    return Scored(candidate.text, candidate.action, count, q, prm, advantage)


def write_run(folder):
    """Iteration 1 has no scores, 2 has advantages alone, and 3 has all three numbers."""
    store = EpisodeStore(folder / "episodes")
    marked_up = step(INVALID, Candidate("type", Type(MARKUP)), instruction=MARKUP)
    store.write(
        1,
        [
            episode("shop.buy", step(TAP, BACK, TAP), score=0.5),
            Episode(Task("chat.send", 1), (), "faulted", None, MARKUP),
            Episode(Task(MARKUP, 1), (marked_up,), "out_of_steps", Outcome(0, (MARKUP,)), "", (MARKUP,) * 2, MARKUP),
        ],
    )
    crowd = [Candidate(f"tap {i}", Tap(i % 2, 0)) for i in range(16)]
    corners = [step(Candidate("tap", Tap(w // 4, h * 3 // 4)), size=(w, h)) for w, h in (PHONE, LARGE, LANDSCAPE)]
    store.write(2, [episode("shop.rate", step(TAP)), episode("chat.send", *corners, step(*crowd), score=0)])
    write_scores(store, 2, {0: [[scored(TAP, 1, None, None, -1.25)]], 1: [[scored(TAP, 1, None, None, None)]]})
    store.write(3, [episode("shop.buy", step(TAP, SWIPE, TAP, PRESS, BACK, INVALID, executed=1), step(FINISH))])
    first = [
        scored(TAP, 2, 0.5, 0.25, 0.125),
        scored(SWIPE, 1, 0.75, 1.0, 0.5),
        scored(PRESS, 1, 0.25, None, -0.25),
        scored(BACK, 1, 0.125, 0.0, -0.375),
        scored(INVALID, 1, 0.0, 0.0, -0.75),
    ]
    write_scores(store, 3, {0: [first, [scored(TAP, 3, 0.5, 0.5, 0.25), scored(BACK, 1, 0.25, 0.5, -0.75)]]})
    return folder


@pytest.fixture
def run(tmp_path):
    return write_run(tmp_path / "run")


@contextmanager
def serving(folder, port=0):
    """On a thread, since Playwright runs a loop of its own on this one."""
    loop, runner = asyncio.new_event_loop(), web.AppRunner(build_app(Catalog.of(folder)), shutdown_timeout=0.1)
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
    asyncio.run_coroutine_threadsafe(web.TCPSite(runner, HOST, port).start(), loop).result()
    try:
        yield f"http://{HOST}:{runner.addresses[0][1]}/"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def view(*arguments):
    return main(["view", *map(str, arguments)])


def blocks(file):
    found = re.findall(r'<script type="application/json" id="([\w-]+)">(.*?)</script>', file.read_text())
    assert len(dict(found)) == len(found)
    return {name: json.loads(text) for name, text in found}


def test_the_quick_listing_agrees_with_a_full_parse(run):
    tricky = '], "executed": 0}, "steps": [{"instruction": "x", "screen": '
    store = EpisodeStore(run / "episodes")
    store.write(4, [episode(tricky, *[step(Candidate(tricky, Type(tricky)), instruction=tricky)] * 3)])
    quick = [Catalog(run).rows(iteration) for iteration in store.batches()]
    assert (quick[3][0].instruction, quick[3][0].steps) == (tricky, 3)
    for path in store.folder.glob("*.jsonl"):
        records = map(json.loads, path.read_bytes().splitlines())
        path.write_text("".join(json.dumps(record, sort_keys=True) + "\n" for record in records))
    assert [Catalog(run).rows(iteration) for iteration in store.batches()] == quick


def test_the_file_holds_each_screenshot_once_and_shrinks_large_ones(run, tmp_path, capsys):
    file = tmp_path / "page.html"
    assert view(run, "--html", file) == 0
    urls = [url for name, url in blocks(file).items() if name.startswith("screen-")]
    sizes = [Image.open(BytesIO(b64decode(url.partition(",")[2]))).size for url in urls]
    assert sorted(sizes) == [PHONE, (450, 1000), (1000, 450)]
    said = capsys.readouterr().out
    assert "Wrote 6 episodes" in said and "left out" not in said


@pytest.mark.parametrize(
    ("arguments", "kept"),
    [
        ("--task shop.*", ["3-0", "2-0", "1-0"]),
        ("--outcome faulted", ["1-1"]),
        ("--iterations 2", ["2-0", "2-1"]),
        ("--iterations 2- --outcome success", ["3-0", "2-0"]),
        ("--iterations 1-2 --task chat.send", ["2-1", "1-1"]),
        ("--limit 2", ["3-0", "2-0"]),
    ],
)
def test_the_file_keeps_what_was_asked_for_and_says_so(run, tmp_path, capsys, arguments, kept):
    file = tmp_path / "page.html"
    assert view(run, "--html", file, *arguments.split()) == 0
    assert [name.removeprefix("episode-") for name in blocks(file) if name.startswith("episode-")] == kept
    left_out = blocks(file)["settings"]["left_out"]
    assert "left out" in left_out and left_out in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "absent: there is no such folder"),
        ("empty", "empty: is not a run"),
        ("study", "study: is a study, not one run. Name one of its runs, such as study/ssma/seed-0"),
        ("study/ssma/seed-0", "has kept no episodes"),
        ("run --task shop.by", 'no episode matches --task shop.by. Did you mean "shop.buy"?'),
        ("run --iterations 9 --html page.html", "The run has kept iterations 1 to 3"),
        ("run --iterations 3 --outcome faulted", "Leave a filter out"),
        ("run --iterations last", "--iterations last: is not a range"),
        ("run --iterations 3-1", "Write 1-3"),
        ("run --html absent/page.html", "--html absent/page.html: cannot be written: No such file"),
        ("run --html empty", "--html empty: is not a file"),
        ("run --html run/episodes/000001.jsonl", "would replace a file that is not a page"),
        ("run --html page.html --limit 0", "--limit 0"),
        ("run --html page.html --port 1", "Give only one"),
        ("run --limit 5", "Add --html FILE"),
        ("run --port 70000", "is not a port"),
    ],
)
def test_bad_input_is_explained(run, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(run.parent)
    (run.parent / "empty").mkdir()
    (seed := run.parent / "study/ssma/seed-0").mkdir(parents=True)
    (seed / "recipe.yaml").touch()
    assert view(*arguments.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("000002.jsonl", lambda content: content[:-40]),
        ("000002.jsonl", lambda content: content.replace(b'"Tap"', b'"Pinch"')),
        ("000002.jsonl", lambda content: content.replace(b'"executed": 0', b'"executed": 99')),
        ("000002.jsonl", lambda content: content.replace(b'"version": 2', b'"version": 3')),
        ("000003/scores.json", lambda content: content[:-5]),
        ("000003/scores.json", lambda content: content.replace(b"0.125", b'"high"')),
        ("000003/*.png", lambda content: content[:60]),
        ("000003/*.png", None),
    ],
)
def test_a_damaged_file_is_named_and_the_old_page_survives(run, tmp_path, capsys, name, damage):
    path = next((run / "episodes").glob(name))
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    (file := tmp_path / "page.html").write_text(old := "".join(render_page({"live": False})))
    assert view(run, "--html", file) == 2
    assert capsys.readouterr().err.startswith(str(path))
    assert file.read_text() == old and set(tmp_path.iterdir()) == {run, file}


def test_only_a_page_of_episodes_is_replaced(run, tmp_path):
    (mine := tmp_path / "mine.html").write_text("<html>my own")
    assert view(run, "--html", mine) == 2 and mine.read_text() == "<html>my own"
    assert [view(run, "--html", tmp_path / "page.html") for _ in range(2)] == [0, 0]
    (run / "recipe.yaml").touch()
    assert view(run, "--html", run / "summary.json") == 2


@pytest.mark.parametrize("part", ["", "episodes"])
def test_a_stored_evaluation_opens(tmp_path, part):
    folder = write_run(tmp_path / "mine" / "evaluations" / "first")
    (folder / "report.json").write_text('{"version": 1, "overlap": {"templates": ["shop.buy"], "tasks": []}}')
    assert view(folder / part, "--html", file := tmp_path / "page.html") == 0
    assert blocks(file)["settings"].items() >= {"name": "mine, evaluation first", "trained": ["shop.buy"]}.items()


def test_an_address_in_a_fault_is_shown_without_its_credentials():
    address = "https://bob:SECRET@phone.invalid/v1?key=SECRET"
    shown = describe_episode(replace(episode("shop.buy"), device=address, fault=f"{address} is silent"), [])
    assert "SECRET" not in json.dumps(shown) and shown["fault"] == "https://phone.invalid/v1 is silent"


def test_a_busy_port_is_named(run, capsys):
    with socket.create_server((HOST, 0)) as taken:
        assert view(run, "--port", port := taken.getsockname()[1]) == 2
    assert f"--port {port}: Address already in use" in capsys.readouterr().err


def test_the_server_answers_only_for_this_machine_and_this_run(run, tmp_path):
    (tmp_path / "other.png").write_bytes(screen(PHONE).png())
    (run / "episodes/000003" / f"{'0' * 32}.png").symlink_to(tmp_path / "other.png")
    with serving(run) as url:
        assert urllib3.request("GET", f"{url}screens/3/{screen(PHONE).digest}.png").data == screen(PHONE).png()
        assert urllib3.request("GET", url, headers={"Host": "localhost:8000"}).status == 200
        assert urllib3.request("GET", url, headers={"Host": "viewer.example"}).status == 403
        for path in ("screens/3/scores.json", "screens/3/..%2F..%2F..%2Fother.png", f"screens/3/{'0' * 32}.png"):
            assert urllib3.request("GET", url + path).status == 404


def test_the_command_serves_without_torch_and_stops_quietly(run):
    script = "import sys; from coach.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, "view", run, "--outcome", "failure"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.endswith("/#outcome=failure") and urllib3.request("GET", url).status == 200
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=10)[1], server.returncode) == ("", 0)


@pytest.fixture(scope="module")
def tab(chromium):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser.new_page(viewport={"width": 1280, "height": 800})
        browser.close()


@contextmanager
def visiting(tab, url):
    """Fails if the page logs anything, or asks for anything that is not under its own address."""
    complaints, requests = [], []
    listeners = {"console": lambda m: complaints.append(m.text), "pageerror": lambda e: complaints.append(e)}
    listeners["request"] = lambda request: requests.append(request.url)
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.goto(url)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not complaints and all(request.startswith(url.partition("#")[0]) for request in requests)


@pytest.fixture(scope="module", params=["served", "file"])
def address(request, tab, tmp_path_factory):
    run = write_run(tmp_path_factory.mktemp("view") / "run")
    if request.param == "file":
        view(run, "--html", run.with_suffix(".html"))
        yield run.with_suffix(".html").as_uri()
    else:
        with serving(run) as url:
            yield url
            tab.goto("about:blank")  # or it would go on polling


@pytest.fixture
def page(tab, address):
    with visiting(tab, f"{address}#episode=3.0"):  # a new hash alone loads nothing, which keeps these tests quick
        tab.locator("#count", has_text=re.compile("^6 episodes")).wait_for()
        yield tab


def wait_for(page, name, number=1):
    page.locator(f'#episode[data-episode="{name}"] #step[data-step="{number}"] img[src]').wait_for()


def show(page, name, number=1):
    page.evaluate("address => location.hash = address", f"episode={name}&step={number}")
    wait_for(page, name, number)


def table(page):
    return page.locator("tbody tr").evaluate_all(
        """rows => rows.map(row => [...row.querySelectorAll(".action, .tag, .reply ~ td")].map(e => e.textContent))"""
    )


def listed(page):
    return page.locator(".row .id").all_text_contents()


def centres(page, selector):
    """As shares of the screenshot, measured where the browser has put both."""
    return page.locator(f".stage {selector}").evaluate_all(
        """elements => elements.map(element => {
            const [a, b] = [element, document.querySelector(".stage img")].map(e => e.getBoundingClientRect());
            return [(a.x + a.width / 2 - b.x) / b.width, (a.y + a.height / 2 - b.y) / b.height];
        })"""
    )


@pytest.mark.slow
def test_every_candidate_has_its_numbers(page):
    show(page, "3.0")
    assert table(page) == [
        ["Swipe 48, 168 → 72, 112", "ran", "1/6", "0.750", "1.000", "+0.500"],
        ["Tap 24, 56", "2/6", "0.500", "0.250", "+0.125"],
        ["Long press 72, 28 for 1 s", "1/6", "0.250", "\N{EN DASH}", "\N{MINUS SIGN}0.250"],
        ["Back", "1/6", "0.125", "0.000", "\N{MINUS SIGN}0.375"],
        ["Invalid reply", "1/6", "0.000", "0.000", "\N{MINUS SIGN}0.750"],
    ]
    show(page, "3.0", 2)  # drawn afresh, and without the one that ran
    assert [row[:2] for row in table(page)] == [["Tap 24, 56", "3/4"], ["Back", "1/4"], ["Finish", "ran"]]
    assert table(page)[2][2:] == ["not scored", "1/1", *"\N{EN DASH}" * 3]
    show(page, "2.0")
    assert table(page) == [["Tap 24, 56", "ran", "1/1", "\N{MINUS SIGN}1.250"]]
    show(page, "2.1")  # a screen that the update passed over
    assert page.text_content(".note").startswith("This step was not scored: only training scores steps")
    show(page, "1.0")
    assert table(page) == [["Tap 24, 56", "ran", "2/3"], ["Back", "1/3"]]


def test_marks_lie_where_the_actions_land_and_their_numbers_stay_apart(page):
    show(page, "3.0")
    for index, place in enumerate([(0.5, 0.75), (0.25, 0.25), (0.75, 0.125)]):
        assert centres(page, f'[data-candidate="{index}"] .point') == [pytest.approx(place, abs=0.006)]
    box, arrow = page.locator(".stage img").bounding_box(), page.get_attribute(".stage .mark.ran path.line", "d")
    x2, y2 = map(float, re.search("L(.*?)M", arrow)[1].split(","))
    assert (x2 / box["width"], y2 / box["height"]) == pytest.approx((0.75, 0.5), abs=0.006)
    assert sorted(page.locator(".badge").all_text_contents()) == ["1", "2", "3"]
    for number, (width, height) in enumerate((PHONE, LARGE, LANDSCAPE), 1):
        show(page, "2.1", number)
        assert centres(page, ".point") == [pytest.approx((0.25, 0.75), abs=0.006)]
        decoded = "async image => (await image.decode(), image.width / image.height)"
        assert page.locator(".stage img").evaluate(decoded) == pytest.approx(width / height, rel=0.01)

    show(page, "2.1", 4)  # sixteen taps in one corner
    box = page.locator(".stage img").bounding_box()
    badges = [(x * box["width"], y * box["height"]) for x, y in centres(page, ".badge circle")]
    assert len(badges) == 16 and min(dist(*pair) for pair in combinations(badges, 2)) > 22
    page.locator('tr[data-candidate="5"]').hover()
    assert page.locator(".badge.picked").all_text_contents() == ["6"]


def test_markup_stays_text(page):
    show(page, "1.2")
    assert page.text_content("#instruction") == page.text_content("tr.ran code") == MARKUP
    assert table(page)[1][0] == f"Type “{MARKUP}”"
    events = page.locator(".events li").all_text_contents()
    assert events == [f"Side effect {MARKUP}", f"Refused \N{MULTIPLICATION SIGN}2 {MARKUP}"]
    page.select_option("#task", MARKUP)
    assert listed(page) == ["1.2"]
    page.evaluate("location.hash = 'episode=1.1'")
    assert page.text_content('[data-episode="1.1"] .events li') == f"Fault {MARKUP}"
    assert page.title() == "run · Android Coach" and not page.locator('img[src="x"]').count()


def test_filters_keys_and_links(page):
    assert listed(page) == ["3.0", "2.0", "2.1", "1.0", "1.1", "1.2"]
    page.select_option("#outcome", "failure")
    assert listed(page) == ["2.1", "1.0", "1.2"]
    page.select_option("#task", "shop.buy")
    assert listed(page) == ["1.0"]
    page.fill("#iterations", "2-")
    page.keyboard.press("Enter")
    page.select_option("#outcome", "faulted")
    assert listed(page) == [] and page.text_content("#episode") == "No episode matches these filters."

    page.evaluate("location.hash = 'task=*.*e*&iterations=1-2'")
    wait_for(page, "2.0")
    assert listed(page) == ["2.0", "2.1", "1.1", "1.2"]
    page.keyboard.press("ArrowDown")
    wait_for(page, "2.1")
    page.keyboard.press("End")
    page.keyboard.press("ArrowLeft")
    assert page.url.endswith("iterations=1-2&episode=2.1&step=3")
    page.reload()
    wait_for(page, "2.1", 3)


def test_faults_count_against_the_success_that_is_shown(tab, run):
    (run / "recipe.yaml").touch()
    view(run, "--html", file := run.with_suffix(".html"))
    with visiting(tab, file.as_uri()) as page:
        page.locator("#count", has_text="1 faulted, at best 50% · includes tasks that were trained on").wait_for()
        assert "33% success" in page.text_content("#count")  # 2 of 6, not of the 5 that were judged


def test_a_long_list_is_drawn_in_part_and_the_page_says_what_it_left_out(tab, run):
    EpisodeStore(run / "episodes").write(4, [episode("shop.buy")] * 600)
    view(run, "--html", file := run.with_suffix(".html"), "--limit", 500)
    with visiting(tab, f"{file.as_uri()}#episode=4.499") as page:
        wait_for(page, "4.499")
        assert len(listed(page)) < 30 and listed(page)[-1] == "4.499"
        assert "the newest 500 of 606 episodes: 106 left out by --limit 500" in page.text_content("#notices")


def test_a_link_to_an_old_episode_stays_in_view_as_newer_ones_are_listed(tab, run):
    EpisodeStore(run / "episodes").write(4, [episode("shop.buy")] * 100)
    with serving(run) as url, visiting(tab, f"{url}#episode=1.0") as page:
        page.locator("#count", has_text="106 episodes").wait_for()
        assert page.locator('.row[aria-current="true"] .id').all_text_contents() == ["1.0"]
        page.goto("about:blank")


def test_the_page_follows_a_run_that_is_training(tab, run):
    store = EpisodeStore(run / "episodes")
    with serving(run) as url, visiting(tab, f"{url}#episode=1.0") as page:
        page.locator("#count", has_text="6 episodes").wait_for()
        store.write(4, [episode("shop.buy")])
        store.delete(2)
        write_scores(store, 1, {0: [[scored(TAP, 2, 0.5, 0.5, 0.25), scored(BACK, 1, 0.25, 0.5, -0.25)]]})
        (store.folder / "000005.jsonl").write_text("{")
        page.locator("#notices", has_text="000005.jsonl:1: cannot be read").wait_for()
        page.locator("#count", has_text="5 episodes").wait_for()
        page.locator("td.advantage", has_text="+0.250").wait_for()
        assert listed(page) == ["4.0", "3.0", "1.0", "1.1", "1.2"]
        gone = urllib3.request("GET", f"{url}episodes/2/0")
        assert gone.status == 404 and "does not keep iteration 2" in gone.json()["problem"]
        page.goto("about:blank")


def test_a_step_shows_its_reward_review_and_info_and_where_it_types(tab, run):
    store, info = EpisodeStore(run / "episodes"), {"note": MARKUP, "like": [{"a": [], "executed": 0}]}
    typing = replace(step(Candidate("type", Type("milk", at=(24, 56)))), reward=-0.25, info=info)
    store.write(4, [replace(episode("shop.buy", typing), info={"build": 7})])
    write_scores(store, 4, {}, {0: [0.5]})
    assert Catalog.of(run).rows(4)[0].steps == 1
    with serving(run) as url, visiting(tab, f"{url}#episode=4.0") as page:
        wait_for(page, "4.0")
        assert page.locator(".aftermath").text_content().startswith("Step reward -0.25 · PRM's review 0.5")
        assert json.loads(page.locator(".aftermath code").text_content()) == info
        assert page.locator(".info").text_content() == '{"build": 7}'
        assert table(page)[0][0] == "Type “milk” at 24, 56" and page.locator("#step .mark .point").count() == 1
        page.goto("about:blank")


def test_an_episode_stays_open_while_a_range_is_typed(page):
    show(page, "2.1", 2)
    page.locator("#iterations").press_sequentially("1-2")
    assert listed(page) == ["2.0", "2.1", "1.0", "1.1", "1.2"] and page.url.endswith("episode=2.1&step=2")
    page.keyboard.press("Enter")


def test_enter_opens_what_the_arrows_chose(page):
    page.click('.row[data-episode="2.0"]')
    page.keyboard.press("ArrowDown")
    wait_for(page, "2.1")
    page.keyboard.press("Enter")
    page.click(".strip button >> nth=1")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    assert page.url.endswith("episode=2.1&step=3")


@pytest.mark.parametrize("width", [800, 900, 1024, 1150])
def test_the_scores_are_in_a_narrow_window_or_a_key_away(tab, run, width):
    store = EpisodeStore(run / "episodes")
    store.write(4, [episode("shop.buy", step(TAP, BACK, size=LARGE), step(TAP, BACK, size=LANDSCAPE))])
    write_scores(store, 4, {0: [[scored(TAP, 1, 0.5, 0.5, 0.25), scored(BACK, 1, 0.25, 0.5, -0.25)]] * 2})

    def in_view():
        box = tab.locator("td.advantage").last.bounding_box()
        return box["y"] + box["height"] <= 600 and box["x"] + box["width"] <= width

    tab.set_viewport_size({"width": width, "height": 600})
    with serving(run) as url, visiting(tab, f"{url}#episode=4.0") as page:
        wait_for(page, "4.0")
        assert in_view()
        show(page, "4.0", 2)
        page.keyboard.press("PageDown")
        assert in_view()
        page.goto("about:blank")
    tab.set_viewport_size({"width": 1280, "height": 800})


def test_it_waits_for_a_new_run_and_follows_a_restart_on_the_same_port(tab, run, tmp_path):
    (new := tmp_path / "new").mkdir()
    (new / "recipe.yaml").write_text(dump_recipe(load_recipe("phone")))
    with serving(run) as url:
        tab.goto(f"{url}#episode=3.0")
        wait_for(tab, "3.0")
    tab.click('.row[data-episode="2.0"]')
    tab.locator("#episode", has_text="The server does not answer").wait_for()
    port = int(url.rstrip("/").rpartition(":")[2])
    with serving(run, port):
        wait_for(tab, "2.0")
    with serving(new, port):
        tab.locator("#episode", has_text="No episodes yet").wait_for()
        assert (tab.title(), tab.text_content("#run"), tab.text_content("#notices")) == (
            "new · Android Coach",
            "new",
            "",
        )
        EpisodeStore(new / "episodes").write(1, [episode("shop.buy", step(TAP, TAP))])
        wait_for(tab, "1.0")
        assert "all 2 candidates were the same reply" in tab.text_content(".note")
        tab.goto("about:blank")


def test_marks_are_a_label_set_that_outlives_the_episode_and_decides_what_is_imitated(tab, run):
    def labels():
        return [(x.candidate.action, x.value) for e in read_labels(run / "marks") for s in e.steps for x in s.labels]

    with serving(run) as url, visiting(tab, f"{url}#episode=3.0") as page:
        wait_for(page, "3.0")
        page.click("text=✕ Wrong")
        page.locator(".strip .marked.failure", has_text="✕").wait_for()
        show(page, "3.0", 2)
        for pressed in ("true", "false", "true"):
            page.keyboard.press("r")
            page.locator(f'.marking .success[aria-pressed="{pressed}"]').wait_for()
            assert labels() == [(SWIPE.action, 0), (Finish(), 1)][: 1 + (pressed == "true")]
        page.reload()
        wait_for(page, "3.0", 2)
        assert page.locator(".strip .marked").all_text_contents() == ["✕", "✓"]
        name, server = Catalog(run).episode(3, 0)["name"], urllib3.request("GET", url).headers["X-Coach-Server"]
        for origin, episode_name, status in (("http://127.0.0.1:1", name, 403), (url[:-1], "replayed since", 404)):
            headers, body = (
                {"Origin": origin, "X-Coach-Server": server},
                {"name": episode_name, "step": 0, "right": True},
            )
            assert urllib3.request("POST", f"{url}marks/3/0", json=body, headers=headers).status == status
        page.goto("about:blank")
    assert [[each.taught for each in shown.steps] for shown in read_successes(run)] == [[True], [False, True]]
    EpisodeStore(run / "episodes").delete(3)
    assert len(labels()) == 2 and next(read_labels(run / "marks")).steps[0].state.screenshot.size == PHONE
    assert (
        main(
            ["check_prm", str(run / "marks"), "--split", "all", f"prm.name={ROOT}/examples/custom_prm.py:AvoidRepeats"]
        )
        == 0
    )
