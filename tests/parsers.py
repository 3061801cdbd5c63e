"""Every parser that we wrote, as a function of any bytes. Each returns whether it accepted them.

A refusal of the documented kind is fine. Any other exception, or a result that breaks a promise, is a fault.
"""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from PIL import Image
from stand_ins import androidcontrol
from stand_ins.android import NOTES, Android

from coach.recipe.loading import SHIPPED, dump_recipe, load_recipe
from coach.studies.plan import plan_study
from prm import JudgeError
from prm.tables import read_table
from rollout import AskUser, Back, Candidate, Finish, InputError, Key, LongPress, Screen, State, Swipe, Tap, Type, Wait
from rollout.actions import OpenApp, action_from_json, action_to_json
from rollout.data import read_demonstrations
from rollout.devices.android.androidlab.tasks import read_lab_tasks
from rollout.devices.android.dumps import NoDump, read_dump
from rollout.devices.android.nodes import read_nodes
from rollout.devices.android.quoting import fill_command
from rollout.devices.android.taskfile import read_tasks
from rollout.devices.browser.taskfile import read_tasks as read_web_tasks
from rollout.devices.taskfile import fill
from rollout.elements import Element, elements_from_json, elements_to_json
from rollout.formats import load_format
from rollout.llm.replies import read_completion, read_verdict
from rollout.worker.server import MALFORMED, WorkerRequest
from rollout.worker.wire import METHODS

TESTS = Path(__file__).parent
WIDTH, HEIGHT = 108, 240
SCREEN = Screen.of(Image.new("RGB", (WIDTH, HEIGHT)))
ACTIONS = (
    *(Tap(5, 9), LongPress(50, 90, 2), Swipe(50, 200, 50, 100), Type("it's 5", True), Type("milk"), Key("enter")),
    *(OpenApp("Clock"), Wait(2), Back(), AskUser("which?"), Finish("7"), Finish()),
)


@dataclass(frozen=True)
class Parser:
    read: Callable[[bytes, Path], None]
    refusals: tuple[type[Exception], ...]
    samples: Callable[[Path], list[bytes]]  # accepted ones. It may put files that they name in the folder

    def accepts(self, data, folder):
        try:
            self.read(data, folder)
        except self.refusals as error:
            assert str(error), "the refusal says nothing"
            return False
        return True


def saved(data, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def typed(data):
    """As Python hands over a command line's bytes."""
    return data.decode(errors="surrogateescape")


def recipe(data, folder):
    text, *overrides = data.split(b"\0")
    loaded = load_recipe(saved(text, folder / "mine.yaml"), list(map(typed, overrides)))
    try:
        again = load_recipe(saved(dump_recipe(loaded).encode(), folder / "stored.yaml"))
    except InputError as error:
        raise AssertionError("a run could not read its own recipe") from error
    assert again == loaded, "a run would take its own recipe for another"


def recipe_samples(folder):
    names = ("phone", "phone-continual", "phone-planner", "phone-unseen", "adb", "androidworld-8gpu", "phone-prm")
    mix = b"extends: phone\0prm={name: mix, parts: [learned, {name: a.py:B, args: {k: [1e-5, x]}}]}\0actor.lr=1e-5"
    return [*((SHIPPED / f"{name}.yaml").read_bytes().replace(b".yaml", b"") for name in names), mix]


def study(data, folder):
    text, *overrides = data.split(b"\0")
    assert plan_study(saved(text, folder / "study.yaml"), list(map(typed, overrides)), folder / "out").trials


def study_samples(folder):
    arms = b"recipe: phone\nseeds: [1, 2]\narms:\n  a: {}\n  b: {overrides: {algorithm.name: ppo}, seeds: 3}\n"
    return [arms, arms + b"version: 1\ncompare: {target: 0.8}\nper_run: {cores: 1}\0resources.cores=1\0actor.lr=1e-5"]


def tasks(data, folder):
    if b"task_id" in data:
        read_lab_tasks(saved(data, folder / "evaluation" / "config" / "app.yaml").parents[2])
        return
    if b"js:" in data:
        for task in read_web_tasks(saved(data, folder / "tasks.yaml")).tasks:
            assert fill(task.start, task.values(1)) is not None and task.template("").cases > 0
        return
    for task in read_tasks(saved(data, folder / "tasks.yaml")).tasks:
        assert fill(task.instruction, task.values(1)) is not None and task.max_steps > 0
        for command in (*task.setup, *task.teardown):
            fill_command(command, task.values(1))


def task_samples(folder):
    lab = TESTS / "stand_ins" / "fake_android_lab" / "evaluation" / "config" / "setting.yaml"
    web = b"sites: [https://a.example:8]\n" + (TESTS.parent / "examples" / "cafe" / "tasks.yaml").read_bytes()
    return [(TESTS.parent / "examples" / "adb_tasks.yaml").read_bytes(), lab.read_bytes(), web]


def data_file(data, folder):
    if data.lstrip().startswith((b"{", b"[")):
        return saved(data, folder / "rows.jsonl")
    return saved(gzip.compress(data, 0), folder / "rows") if b"\0" in data[:8] else saved(data, folder / "rows.csv")


def labels(data, folder):
    for episode in read_table(data_file(data, folder)):
        for label in (label for step in episode.steps for label in step.labels):
            assert 0 <= label.value <= 1
            storable(label.candidate.action)


def label_samples(folder):
    SCREEN.image().save(folder / "1.png")
    table = "Title\nepisode;step;instruction;image;action;label;executed;split\n1;1;Buy;1.png;tap 50% 9;yes;1;val\n"
    table += '1;1;Buy;1.png;"type ""oat milk""";0,25;no;val\n1;2;Buy;1.png;swipe 1 2 30 40;50%;;val\n'
    rows = [{"instruction": "Buy", "image": "1.png", "action": action_to_json(each), "label": 1} for each in ACTIONS]
    return [table.encode(), json.dumps(rows).encode(), *(json.dumps(row).encode() for row in rows)]


def demonstrations(data, folder):
    for demonstration in read_demonstrations(data_file(data, folder)):
        for shown in demonstration.steps:
            storable(shown.action)


def demonstration_samples(folder):
    SCREEN.image().save(folder / "1.png")
    files = androidcontrol.write_forms(folder)
    texts = [path.read_bytes() for path in files.values() if path.suffix in (".json", ".jsonl")]
    table = b"episode,app,instruction,image,action,box\n7,Shop,Buy,1.png,tap 5 9,0 0 10 10\n7,Shop,Buy,1.png,back,\n"
    row = {"images": ["1.png"], "prompt": [{"role": "user", "content": "<image>Buy"}]}
    row |= {"reward_model": {"ground_truth": [0.1, 0.1, 0.3, 0.3]}, "extra_info": {"action_type": "click"}}
    steps = [androidcontrol.gui_r1_row(box=[0.1, 0.2, 0.3, 0.4]), androidcontrol.gui_r1_row("scroll", text="UP")]
    texts.append(json.dumps([step | {"image": "1.png", "group": "web"} for step in steps]).encode())
    return [*texts, gzip.decompress(files["tfrecord"].read_bytes()), table, json.dumps(row).encode()]


def storable(action):
    assert action_from_json(json.loads(json.dumps(action_to_json(action), allow_nan=False))) == action


def reply(formats, data, folder):
    text = data.decode(errors="replace")
    format = formats[len(text) % len(formats)]
    action = format.parse(text, WIDTH, HEIGHT)
    try:
        storable(action)
        format.messages(State("Buy", SCREEN, (Candidate(text, action),), (SCREEN,)))  # the next prompt recalls it
    except ValueError as error:
        raise AssertionError("an accepted reply broke what comes after it") from error
    if isinstance(action, Tap | LongPress | Swipe):
        assert 0 <= action.x < WIDTH and 0 <= action.y < HEIGHT


def replies(*names, **args):
    formats = [load_format(name, args) for name in names]

    def samples(folder):
        written = []
        for number, format in enumerate(formats):
            for action in ACTIONS:
                try:
                    text = format.write("the cart", action, WIDTH, HEIGHT)
                except ValueError:  # it has no words for this one
                    continue
                written.append((text + " " * ((number - len(text)) % len(formats))).encode())
        return written

    return Parser(partial(reply, formats), (ValueError,), samples)


LISTED = (
    Element("field", (0, 0, 20, 8), description='Your "name"', state=("clickable",)),
    *(Element("button", (0, top, 20, top + 8), "Add", state=("clickable",)) for top in (10, 20)),
    Element("list", (0, 30, 40, 60), state=("scrollable",)),
)


def naming(data, folder):
    text = data.decode(errors="replace")
    format = load_format("elements", {"names": ("text", "number")[len(text) % 2]})
    action = format.parse(text, WIDTH, HEIGHT, elements=LISTED)
    try:
        storable(action)
        first = State("Buy", SCREEN, elements=LISTED)
        prompt = format.messages(first.after(Candidate(text, action), "Buy", SCREEN, LISTED))[1].parts[0]
    except ValueError as error:
        raise AssertionError("an accepted reply broke what comes after it") from error
    assert len(prompt.encode().decode().splitlines()) == 3 + len(LISTED)  # what was typed forges no line


def naming_samples(folder):
    calls = ["tap {}", "hold {}", 'type "Zoë" into {} and enter', "scroll down in {}", 'finish "7"', "press enter"]
    texts = [(call.format(name), odd) for call in calls for odd, name in enumerate(('"Add" 2', "3"))]
    return [(text + " " * ((odd - len(text)) % 2)).encode() for text, odd in texts]


def judgement(data, folder):
    verdicts = ("success", "fail")
    assert read_verdict(read_completion(data, "URL").choices[0].message.text, verdicts) in verdicts


def judgement_samples(folder):
    text, usage = '<think>"verdict": "fail"</think>{"verdict": "Success"}', {"prompt_tokens": 9, "completion_tokens": 1}
    choices = [{"message": {"content": content}, "finish_reason": "stop"} for content in (text, [{"text": text}])]
    return [json.dumps({"choices": [choice], "usage": usage}).encode() for choice in choices]


def request(data, folder):
    argument = WorkerRequest.model_validate_json(data).argument
    codec = METHODS["reset" if b"template" in data else "step"][0]
    assert codec.load(json.loads(json.dumps(codec.dump(loaded := codec.load(argument))))) == loaded


def request_samples(folder):
    arguments = [{"template": "shop.buy", "seed": 1}, *map(action_to_json, ACTIONS)]
    return [json.dumps({"lease": "a" * 8, "number": 1, "argument": each}).encode() for each in arguments]


def dump(data, folder):
    elements = read_nodes(read_dump(data).roots, (0, 0, WIDTH, HEIGHT))
    assert list(elements_from_json(json.loads(json.dumps(elements_to_json(elements))))) == elements
    for left, top, right, bottom in (element.box for element in elements):
        assert 0 <= left <= right < WIDTH and 0 <= top <= bottom < HEIGHT


def dump_samples(folder):
    android, samples = Android((WIDTH, HEIGHT)), []
    for package in ("com.android.settings", NOTES):
        android.launch(package)
        samples.append(android.dump().encode())
    return samples


PARSERS = {
    "recipes": Parser(recipe, (InputError,), recipe_samples),
    "studies": Parser(study, (InputError,), study_samples),
    "tasks": Parser(tasks, (InputError,), task_samples),
    "labels": Parser(labels, (InputError,), label_samples),
    "demonstrations": Parser(demonstrations, (InputError,), demonstration_samples),
    "ui-tars": replies("ui-tars", "ui-tars-1.5", asks=True),
    "qwen": replies("qwen2.5-vl", "qwen3-vl", "qwen3.5", "mai-ui", "gui-owl-1.5", asks=True),
    "autoglm": replies("autoglm", asks=True),
    "compact": replies("compact"),
    "planner": replies("planner", "compact-planner"),
    "elements": Parser(naming, (ValueError,), naming_samples),
    "judges": Parser(judgement, (JudgeError,), judgement_samples),
    "requests": Parser(request, MALFORMED, request_samples),
    "dumps": Parser(dump, (NoDump,), dump_samples),
}
