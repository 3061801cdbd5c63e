"""The phone's state and how an action changes it."""

import json
from dataclasses import asdict
from random import Random
from typing import Any

from rollout.actions import Action, AskUser, Back, Finish, Home, LongPress, OpenApp, Swipe, Tap, Type, revealed_side
from rollout.devices.phone.apps import APPS
from rollout.devices.phone.layout import COLUMNS, ROWS, Layout, Widget, lay_out
from rollout.devices.phone.long_tasks import CHORES
from rollout.devices.phone.named_tasks import EXTRA
from rollout.devices.phone.toolkit import TYPED, Chore, Close, Data, Open, Put
from rollout.seeds import derive_seed
from rollout.types import Task

STATE_VERSION = 1
TOUR = "tour"  # a task in every app with nothing to achieve, for learning to point
FIELD_LIMIT = 200
KINDS = {f"{app.name}.{name}": kind for app in APPS.values() for name, kind in app.tasks.items()} | EXTRA


def copy(value: Any) -> Any:
    return json.loads(json.dumps(value))


def boot(task: Task) -> Data:
    seed = derive_seed(task.template, task.seed) % 2**53  # exact in every JSON reader
    rng = Random(seed)
    apps = {name: each.populate(rng) for name, each in APPS.items()}
    job = _long_job(CHORES[task.template], apps, rng) if task.template in CHORES else _job(task.template, apps, rng)
    state = {
        "version": STATE_VERSION,
        "template": task.template,
        "seed": seed,
        "job": job,
        "apps": apps,
        "apps_at_start": apps,
        "app": None,
        "pages": [],
        "popup": False,
        "steps": 0,
        "finished": False,
        "answer": "",
        "must_ask": False,
    }
    return copy(state)


def _job(template: str, apps: Data, rng: Random) -> Data:
    app, _, kind = template.partition(".")
    job = asdict(Chore(f"Look around {app}") if kind == TOUR else KINDS[template].write(apps, rng))
    for goal in job["goals"]:
        goal["app"] = goal["app"] or app
    return job


def _long_job(chores: list[str], apps: Data, rng: Random) -> Data:
    jobs = {chore: _job(chore, apps, rng) for chore in chores}
    first, *rest = (job["instruction"] for job in jobs.values())
    instruction = ", then ".join([first, *(each[0].lower() + each[1:] for each in rest)])
    goals = [goal | {"chore": chore} for chore, job in jobs.items() for goal in job["goals"]]
    return {"instruction": instruction, "goals": goals, "question": None}


def apply(state: Data, action: Action, size: tuple[int, int]) -> None:
    layout = lay_out(state)
    match action:
        case Finish(answer):
            state.update(finished=True, answer=answer)
        case AskUser() if state["apps"] == state["apps_at_start"]:  # afterwards, it would excuse a lucky guess
            state["must_ask"] = False
        case Home():
            state.update(app=None, pages=[], popup=False)
        case OpenApp(name) if (app := name.strip().lower()) in APPS:
            _open(state, app)
        case Back() if state["popup"]:
            state["popup"] = False
        case Back():
            _close(state, 1)
        case Tap(x, y) | LongPress(x, y):
            if widget := layout.at(x * COLUMNS // size[0], y * ROWS // size[1]):
                _touch(state, widget, held=isinstance(action, LongPress))
        case Swipe() if (action.x, action.y) != (action.x2, action.y2):
            _scroll(state, layout, revealed_side(action))
        case Type(text) if layout.of_kind("field"):
            state["pages"][-1]["text"] = (state["pages"][-1]["text"] + text)[:FIELD_LIMIT]


def _view(screen: str, args: list[str], via: str) -> Data:
    return {"screen": screen, "args": args, "via": via, "scroll": 0, "text": ""}


def _open(state: Data, app: str) -> None:
    state.update(app=app, pages=[_view(APPS[app].tabs[0], [], APPS[app].tabs[0])])


def _close(state: Data, pages: int) -> None:
    del state["pages"][-pages:]
    if not state["pages"]:
        state["app"] = None


def _scroll(state: Data, layout: Layout, side: str) -> None:
    shown = len(layout.of_kind("row"))
    if side == "down" and layout.below:
        state["pages"][-1]["scroll"] = len(layout.above) + min(shown, len(layout.below))
    elif side == "up" and layout.above:
        state["pages"][-1]["scroll"] = max(0, len(layout.above) - shown)


def _touch(state: Data, widget: Widget, held: bool) -> None:
    word = widget.control.word
    if held or widget.kind in ("row", "button", "corner"):
        _run_effects(state, widget, held)
    elif widget.kind == "app":
        _open(state, word)
    elif widget.kind == "tab":
        state["pages"] = [_view(word, [], word)]
    elif widget.kind == "clear":
        state["pages"][-1]["text"] = ""
    else:
        state["popup"] = False


def _run_effects(state: Data, widget: Widget, held: bool) -> None:
    effects = widget.control.hold if held else widget.control.tap
    if not effects:
        return
    typed = state["pages"][-1]["text"].strip()
    if not typed and any(_needs_text(effect) for effect in effects):
        return
    for effect in effects:
        match effect:
            case Open(screen, args):
                via = f"hold {widget.control.word}" if held else widget.control.word
                state["pages"].append(_view(screen, _fill(args, typed), via))
            case Put(path, value):
                put(state["apps"][state["app"]], _fill(path, typed), copy(_fill(value, typed)))
            case Close(pages):
                _close(state, pages)


def _needs_text(effect: object) -> bool:
    return any(isinstance(part, list | tuple) and TYPED in part for part in vars(effect).values())


def _fill(value: Any, typed: str) -> Any:
    return [typed if part == TYPED else part for part in value] if isinstance(value, list | tuple) else value


def put(data: Data, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        data = data[key]
    if value is None:
        data.pop(path[-1], None)
    else:
        data[path[-1]] = value
