"""AndroidControl's demonstrations, in the official form and the common re-exports."""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

from rollout.actions import Action
from rollout.data.rows import Row, read_rows
from rollout.data.values import MAX_STEPS, Size, build_action, read_action, read_box, read_screen
from rollout.elements import Box, Element
from rollout.errors import InputError
from rollout.io.documents import plain_key
from rollout.io.paths import typed_path
from rollout.types import Screen

MAX_INDEX_BYTES = 64 * 2**20

_STEP_NAME = re.compile(r"episode_([0-9]{1,20})[-_]screenshot_([0-9]{1,9})", re.IGNORECASE)
_ATLAS_POINT = re.compile(r"\[\[ ?([0-9.]{1,12}), ?([0-9.]{1,12}) ?\]\]")


@dataclass(frozen=True)
class Shown:
    name: str  # such as "episode_140_screenshot_2". Empty if the file does not say
    instruction: str
    screen: Screen
    thought: str  # the step's own instruction, where the file also has the goal
    action: Action
    box: Box | None = None  # in which a touch is right
    elements: tuple[Element, ...] = ()  # only a device's demonstrator gives them


@dataclass(frozen=True)
class Demonstration:
    name: str  # such as "episode_140", or the goal if the file has no ids
    steps: tuple[Shown, ...]
    app: str = ""
    category: str = ""


def read_demonstrations(path: str | Path, images: str | Path | None = None) -> Iterator[Demonstration]:
    """One episode at a time. `images` is the folder of the screenshots that rows name, by default the file's own."""
    folder = typed_path(images or Path(path).parent)
    for name, own in groupby(read_rows(typed_path(path)), _episode_name):
        rows, length = list(islice(own, MAX_STEPS + 1)), 0
        for row in rows:  # before any screenshot is decoded
            with row.reading():
                length += 1 if row.get("actions") is None else max(1, len(_list(row.need("actions"))))
            if length > MAX_STEPS:
                raise row.error(f"its episode is past the limit of {MAX_STEPS} steps", "Split or remove the episode")
        steps: list[Shown] = []
        app = category = ""
        for row in rows:
            with row.reading():
                app, category = app or _text(row.get("app") or ""), category or _text(row.get("category") or "")
                steps += _read(row, folder)
        if steps:
            yield Demonstration(name, tuple(steps), app, category)


def read_index(path: Path) -> set[str]:
    """The steps that a file such as OS-Atlas's ac_idx.txt names, one on each line."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = file.read(MAX_INDEX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from error
    if len(lines) > MAX_INDEX_BYTES:
        raise InputError(f"{path}: is over the limit of {MAX_INDEX_BYTES // 2**20} MB. Is it the right file?")
    names = {number: _step_name(line) for number, line in enumerate(lines.split("\n"), 1) if line.strip()}
    if bad := [number for number, name in names.items() if not name]:
        raise InputError(f"{path}:{bad[0]}: names no step. Write it like episode_140_screenshot_0.")
    return set(names.values())


def _episode_name(row: Row) -> str:
    with row.reading():
        if row.get("actions") is not None:
            return f"episode_{_text(row.need('episode_id'))}"
        if row.get("gt_action") is not None:
            return _text(row.need("instruction"))
        if row.get("reward_model") is not None:
            extra = row.need("extra_info")
            return row.place if extra.get("episode_id") is None else f"episode_{extra['episode_id']}"
        if "action" in row.fields:
            return row.place if row.get("episode") is None else normalize("NFKC", _text(row.need("episode")))
        if row.get("gt") is None and row.get("conversations") is None:
            forms = '"action", "actions", "gt", "gt_action", "reward_model" or "conversations"'
            raise ValueError(f"is no demonstration: it needs {forms}")
        return _step_name(row.need("image")).partition("_screenshot")[0] or row.place


def _read(row: Row, folder: Path) -> Iterator[Shown]:
    if row.get("actions") is not None:
        yield from _official(row, folder)
        return
    if row.get("reward_model") is not None:
        yield _continual(row, folder)
        return
    image = row.need("image")
    screen, name = read_screen(image, folder), _step_name(image) if isinstance(image, str) else ""
    if row.get("gt") is not None:  # UI-R1, some of whose instructions are empty
        yield Shown(name, _text(row.get("task") or ""), screen, "", read_action(row.need("gt"), screen.size))
    elif row.get("gt_action") is not None:  # GUI-R1
        point, text = list(row.get("gt_bbox") or ())[:2], row.get("gt_input_text") or ""
        action = build_action(row.need("gt_action"), screen.size, point, "" if text == "no input text" else text)
        yield Shown(name, _text(row.need("instruction")), screen, "", action)
    elif "action" in row.fields:
        action, said = read_action(row.need("action"), screen.size), _text(row.need("instruction"))
        yield Shown(
            name, said, screen, _text(row.get("thought") or ""), action, read_box(row.get("box"), action, screen.size)
        )
    else:
        goal, thought, action = _os_atlas(row.need("conversations"), screen.size)
        yield Shown(name, goal, screen, thought, action)


def _official(row: Row, folder: Path) -> Iterator[Shown]:
    """The last screenshot has no action. The data set has no finish, and none is invented."""
    actions, encoded = _list(row.need("actions")), row.get("screenshots_b64")
    screenshots = _list(row.need("screenshots") if encoded is None else encoded)
    thoughts = _list(row.get("step_instructions") or [])
    if len(screenshots) < len(actions):
        raise ValueError(f"it has {len(actions)} actions and only {len(screenshots)} screenshots")
    for index, (action, screenshot) in enumerate(zip(actions, screenshots, strict=False)):
        screen = read_screen(screenshot if encoded is None else base64.b64decode(screenshot), folder)
        name, thought = f"{_episode_name(row)}_screenshot_{index}", _text(thoughts[index : index + 1] or "")
        yield Shown(name, _text(row.need("goal")), screen, thought, read_action(action, screen.size))


def _continual(row: Row, folder: Path) -> Shown:
    """AndroidControl-CL's rows, whose points and boxes are shares of the screen."""
    screen, extra = read_screen(_list(row.need("images"))[-1], folder), row.need("extra_info")
    asked = [turn["content"] for turn in _list(row.need("prompt")) if turn["role"] == "user"][-1]
    goal = _text(extra.get("instruction") or extra.get("goal") or asked.replace("<image>", ""))
    verb, target = extra["action_type"], row.need("reward_model")["ground_truth"]
    if plain_key(verb) not in ("click", "long_press"):
        text = "" if plain_key(verb) == "finish" else _text(target or "")
        return Shown("", goal, screen, "", build_action(verb, screen.size, [], text))
    pixels = [round(float(share) * screen.size[axis % 2]) for axis, share in enumerate(_list(target))]
    centre = [(pixels[axis] + pixels[axis + 2]) // 2 for axis in (0, 1)] if len(pixels) == 4 else pixels
    action = build_action(verb, screen.size, list(centre), "")
    return Shown("", goal, screen, "", action, read_box(pixels, action, screen.size) if len(pixels) == 4 else None)


def _os_atlas(turns: list[dict[str, str]], size: Size) -> tuple[str, str, Action]:
    """Its points are on a grid of 1000."""
    _, found, task = turns[0]["value"].partition("\nTask: ")
    thought, marker, call = turns[-1]["value"].rpartition("actions:")
    if not (found and marker):
        raise ValueError('the conversation needs "Task:" in its question and "actions:" in its answer')
    goal = task.rpartition("\nHistory:")[0].rpartition(" You need to: ")[0] or task.partition("\n")[0]
    verb, _, rest = call.strip().partition(" ")
    point = _ATLAS_POINT.search(rest)
    pixels = [float(point[axis + 1]) * size[axis] / 1000 for axis in (0, 1)] if point else []
    text = rest.strip().removeprefix("[").removesuffix("]")
    return goal.strip(), thought.strip().removeprefix("thoughts:").strip(), build_action(verb, size, pixels, text)


def _step_name(text: str) -> str:
    found = _STEP_NAME.search(text)
    return f"episode_{int(found[1])}_screenshot_{int(found[2])}" if found else ""


def _text(value: Any) -> str:
    """A TFRecord holds even one value as a list of bytes."""
    if isinstance(value, list):
        (value,) = value
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _list(value: Any) -> list[Any]:
    value = json.loads(value) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise ValueError(f"{value!r:.60} should be a list")
    return value
