import time
from contextlib import ExitStack, closing

import pytest
from stand_ins.sites import site

from rollout import Back, DeviceFault, Finish, Home, InputError, Key, Tap, Task, Type
from rollout.devices import check_device, load_device
from rollout.devices.browser.sites import Sites
from rollout.devices.browser.taskfile import read_revisions, read_tasks

LOOK = "tasks: {name: look, instruction: Look., check: {answer: seen}}"


@pytest.fixture
def browse(chromium, tmp_path):
    def start(pages, tasks=LOOK, **more):
        app = stack.enter_context(site(pages))
        (tmp_path / "tasks.yaml").write_text(tasks)
        device = load_device("browser", {"url": app.url, "tasks": str(tmp_path / "tasks.yaml"), "height": 400} | more)
        stack.enter_context(closing(device)).show_elements(True)
        return device, app

    with ExitStack() as stack:
        yield start


def tap(device, seen, name):
    return device.step(Tap(*next(each for each in seen.elements if name in (each.text, each.description)).centre))


def texts(seen):
    return [each.text for each in seen.elements]


def test_every_kind_of_check_and_a_clean_start(browse):
    page = """<p id=note></p><input aria-label=Name><p hidden>Ghost</p>
    <button onclick="if (confirm('Sure?')) {localStorage.name = document.querySelector('input').value;
    location.hash = 'saved ' + localStorage.name}">Save</button>
    <script>note.textContent = localStorage.greeting + " " + (localStorage.name ?? "nobody")</script>"""
    tasks = """
tasks:
  - name: save
    instruction: Save {name}.
    cases: {name: "O'Neil\\"); throw 1 // `${x}`"}
    start: "#{name}"
    setup: localStorage.greeting = "Hello"
    check:
      - {js: localStorage.name === values.name}
      - {js: localStorage.name, equals: "{name}"}
      - {element: input, contains: "{name}"}
      - {url: "saved {name}"}
      - {answer: Done}
      - {element: p, equals: Ghost, negate: true}
"""
    device, _ = browse({"/": page}, tasks)
    check_device(device, elements=True)
    assert device.judge().score == pytest.approx(1 / 6)
    for _ in range(2):
        seen = device.reset(Task("save", 0))
        assert texts(seen)[0] == "Hello nobody" and seen.screenshot.size == (412, 400)
        tap(device, seen, "Name")
        tap(device, device.step(Type(seen.instruction[5:-1])), "Save")
        assert device.judge().score == 0
        device.step(Finish("done"))
        assert device.judge().success


def test_it_stays_on_the_named_sites(browse):
    with site({"/": "<p>Outside"}) as other, site({"/": "<p>Friend"}) as friend:
        page = f"""<input aria-label=Draft><a href={other.url}/>Link</a> <a href={other.url}/ target=_blank>Tab</a>
        <a href=/hop>Redirect</a> <a href={friend.url}/>Named</a> <a href={friend.url}/ target=_blank>Beside</a>
        <img src={other.url}/image><img src=/hop><iframe src={other.url}/frame height=10></iframe>
        <script>fetch("{other.url}/fetch"); new WebSocket("{other.url.replace("http", "ws")}/socket")</script>"""
        device, _ = browse({"/": page, "/hop": "/hop2", "/hop2": f"{other.url}/"}, f"sites: {friend.url}\n{LOOK}")
        seen = tap(device, device.reset(Task("look", 0)), "Draft")
        assert not seen.refused and not device.step(Type("kept")).refused
        for name in ("Link", "Tab", "Redirect"):
            seen = tap(device, seen, name)
            assert seen.refused == f"{other.url} is not among the task file's sites", name
            assert "Named" in texts(seen) and (name == "Redirect" or "kept" in texts(seen))
        for name in ("Named", "Beside"):
            assert texts(tap(device, seen, name)) == ["Friend"]
            assert "Named" in texts(device.step(Back()))
        assert other.asked == []


def test_back_home_keys_and_slow_pages(browse):
    def slow():
        time.sleep(0.6)
        return "Arrived"

    pages = {"/": "<a href=/next>Next</a>", "/data": slow}
    pages["/next"] = "<script>fetch('/data').then(r => r.text()).then(t => document.body.append(t))</script><body>"
    device, _ = browse(pages)
    seen = device.reset(Task("look", 0))
    again = device.step(Back())
    assert again.refused == "there is no earlier page" and texts(again) == ["Next"]
    assert texts(tap(device, seen, "Next")) == ["Arrived"]
    assert texts(device.step(Home())) == ["Next"] and "cannot do" in device.step(Key("power")).refused


def test_a_short_request_starts_the_wait_again(browse):
    page = """<button onclick=poll(4)>Go</button><script>
    const ask = left => fetch("/data").then(() => poll(left - 1));
    const poll = left => left ? setTimeout(ask, 200, left) : document.body.append("Done")</script>"""
    device, _ = browse({"/": page, "/data": "ok"}, settle_seconds=0.7)
    assert texts(tap(device, device.reset(Task("look", 0)), "Go")) == ["Go", "Done"]


def test_an_app_that_is_down_or_a_broken_check_is_a_fault_and_secrets_stay_hidden(browse, monkeypatch):
    monkeypatch.setenv("CAFE_PASSWORD", "hunter2-x")
    tasks = """
secrets: {password: CAFE_PASSWORD}
tasks:
  - {name: look, instruction: Look., setup: localStorage.pin = values.password, teardown: await fetch("/bye")}
  - {name: broken, instruction: Look., check: {js: "window[values.password].x"}}
  - {name: leaky, instruction: Look., setup: throw Error(values.password)}
  - {name: lost, instruction: Look., start: /missing}
"""
    page = "<button onclick=fetch('/')>Send</button><script>document.write(localStorage.pin)</script>"
    device, app = browse({"/": page}, tasks)
    assert texts(device.reset(Task("look", 0))) == ["Send", "(hidden)"]
    for name, cause in (("broken", "broken, check 1 failed"), ("leaky", r"script 1 .*\(hidden\)"), ("lost", "404")):
        with pytest.raises(DeviceFault, match=cause):
            device.reset(Task(name, 0))
    assert app.asked.count("/bye") == 1
    seen = device.reset(Task("free play", 0))
    app.shutdown()
    app.server_close()
    with pytest.raises(DeviceFault, match="the app does not answer"):
        tap(device, seen, "Send")
    with pytest.raises(DeviceFault, match=r"did not load.*Start the app"):
        device.reset(Task("free play", 0))


def test_a_site_is_a_scheme_a_host_and_a_port():
    sites = Sites(["HTTPS://App.Example:443/shop?x=1", "http://[::1]:8000", "http://bücher.example"])
    for url in ("https://app.example/", "http://[::1]:8000/a", "http://xn--bcher-kva.example/"):
        assert url in sites
    for url in ("http://app.example/", "https://app.example.org/", "https://app.example@b.example/", "file:///"):
        assert url not in sites


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("check: {shell: ls}", r':6: unknown key "shell"'),
        ("check: {js: a, element: b}", "exactly one of"),
        ("check: {url: a, equals: b}", "beside element or js"),
        ("check: {element: '#{item}'}", "selector takes no case's value"),
        ("setup: add({item})", r"Write values\.item for"),
        ("start: /{itme}", 'Did you mean "item"'),
        ("split: train\nsites: '*.example.com'", ":7: a site is a scheme and a whole host"),
    ],
)
def test_a_mistake_in_the_file_is_placed(tmp_path, text, problem):
    (path := tmp_path / "t.yaml").write_text(
        f"tasks:\n- name: a\n  instruction: Go.\n  cases:\n    item: tea\n  {text}\n"
    )
    with pytest.raises(InputError, match=problem):
        read_tasks(path)


def test_a_revision_follows_the_task_and_not_its_layout(tmp_path):
    def revision(text):
        (tmp_path / "t.yaml").write_bytes(text.encode())
        return read_revisions(tmp_path / "t.yaml")["look"]

    assert revision(LOOK) == revision(f"\ufeff# mine\r\n{LOOK.replace('name', 'Name')}\r\n")
    assert revision(LOOK) != revision(LOOK.replace("seen", "other"))
