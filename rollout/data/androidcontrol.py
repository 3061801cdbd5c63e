"""AndroidControl's demonstrations, in the official form and the common re-exports."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rollout.actions import Action
from rollout.data.episodes import check_order, episodes_of
from rollout.data.mistakes import BadRows, listing_bad_rows
from rollout.data.rows import WORDS, Row, read_rows
from rollout.data.values import (
    MAX_STEPS,
    STEP_NAME,
    Size,
    build_action,
    read_box,
    read_json,
    read_screen,
    read_shown_action,
)
from rollout.elements import Box, Element
from rollout.errors import InputError
from rollout.io.documents import plain_key
from rollout.io.paths import typed_path
from rollout.types import Screen

MAX_INDEX_BYTES = 64 * 2**20

_ATLAS_POINT = re.compile(r"\[\[ ?([0-9.]{1,12}), ?([0-9.]{1,12}) ?\]\]")

Look = Callable[[Any], Screen]  # reads a row's screenshot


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
    return (each for _, each in read_demonstration_files([path], images))


def read_demonstration_files(
    paths: Sequence[str | Path], images: str | Path | None = None, pixels: bool = True
) -> Iterator[tuple[Path, Demonstration]]:
    """After a bad row it gives no more, and reads on to list the others. Without `pixels` it is much faster."""
    with listing_bad_rows() as bad:
        for path in map(typed_path, paths):
            look, ids = partial(read_screen, folder=typed_path(images or path.parent), pixels=pixels), set[str]()
            with bad.noted():
                for rows in episodes_of(read_rows(path, bad), partial(_new_name, ids), bad):
                    if (each := _demonstration(rows, look, bad)).steps and not bad:
                        yield path, each


def _demonstration(rows: list[Row], look: Look, bad: BadRows) -> Demonstration:
    if len(rows) > MAX_STEPS:
        raise _too_long(rows[MAX_STEPS])
    if "action" in rows[0].fields:
        check_order(rows, bad)
    steps: list[Shown] = []
    app = category = ""
    for row in rows:
        with bad.noted(), row.reading():
            app, category = app or _text(row.get("app") or ""), category or _text(row.get("category") or "")
            steps += _read(row, look)
    return Demonstration(_episode_name(rows[0]), tuple(steps), app, category)


def _too_long(row: Row) -> InputError:
    return row.error(f"its episode is past the limit of {MAX_STEPS} steps", "Split or remove the episode")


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
    with listing_bad_rows() as bad:
        for number in (number for number, name in names.items() if not name):
            bad.add(InputError(f"{path}:{number}: names no step. Write it like episode_140_screenshot_0."))
    return set(names.values())


def _new_name(ids: set[str], row: Row) -> str:
    """Two rows that are each a whole episode must not be joined."""
    name = _episode_name(row)
    if row.get("actions") is not None:
        if name in ids:
            raise row.error(f"{name} is on an earlier row too", "Keep one, or give it another episode_id")
        ids.add(name)
    return name


def _episode_name(row: Row) -> str:
    with row.reading():
        if row.get("actions") is not None:
            return f"episode_{_text(row.need('episode_id'))}"
        if row.get("gt_action") is not None:
            return _text(row.need("instruction"))
        if row.get("reward_model") is not None:
            extra = row.need("extra_info")
            number = Row(row.place, extra).identifier("episode_id")
            return f"episode_{number}" if number else row.name
        if "action" in row.fields:
            return row.identifier("episode") or row.name
        if row.get("gt") is None and row.get("conversations") is None:
            forms = '"action", "actions", "gt", "gt_action", "reward_model" or "conversations"'
            raise ValueError(f"is no demonstration: it needs {forms}")
        return _step_name(row.need("image")).partition("_screenshot")[0] or row.name


def _read(row: Row, look: Look) -> Iterator[Shown]:
    if row.get("actions") is not None:
        yield from _official(row, look)
        return
    if row.get("reward_model") is not None:
        yield _continual(row, look)
        return
    image = row.need("image")
    screen, name = look(image), _step_name(image) if isinstance(image, str) else ""
    if row.get("gt") is not None:  # UI-R1, some of whose instructions are empty
        task = row.text("task") if "task" in row.fields else row.need("task")
        yield Shown(name, task, screen, "", read_shown_action(row.need("gt"), screen.size))
    elif row.get("gt_action") is not None:  # GUI-R1
        point, text = list(row.get("gt_bbox") or ())[:2], row.get("gt_input_text")
        action = build_action(row.need("gt_action"), screen.size, point, None if text == "no input text" else text)
        yield Shown(name, _text(row.need("instruction")), screen, "", action)
    elif "action" in row.fields:
        if WORDS.get(label := str(row.fields.get("label")).strip().lower()) == 0 or label in ("0", "0.0"):
            raise row.error("is labelled bad, and a demonstration is imitated", "Remove the row")
        row.need("instruction")
        action = read_shown_action(row.need("action"), screen.size)
        box = read_box(row.get("box"), action, screen.size)
        yield Shown(name, row.text("instruction"), screen, row.text("thought"), action, box)
    else:
        goal, thought, action = _os_atlas(row.need("conversations"), screen.size)
        yield Shown(name, goal, screen, thought, action)


def _official(row: Row, look: Look) -> Iterator[Shown]:
    """The last screenshot has no action. The data set has no finish, and none is invented."""
    actions, encoded = _list(row.need("actions")), row.get("screenshots_b64")
    screenshots = _list(row.need("screenshots") if encoded is None else encoded)
    thoughts = _list(row.get("step_instructions") or [])
    if len(actions) > MAX_STEPS:
        raise _too_long(row)
    if len(screenshots) < len(actions):
        raise ValueError(f"it has {len(actions)} actions and only {len(screenshots)} screenshots")
    for index, (action, screenshot) in enumerate(zip(actions, screenshots, strict=False)):
        screen = look(screenshot if encoded is None else base64.b64decode(screenshot))
        name, thought = f"{_episode_name(row)}_screenshot_{index}", _text(thoughts[index : index + 1] or "")
        yield Shown(name, _text(row.need("goal")), screen, thought, read_shown_action(action, screen.size))
    if len(screenshots) > len(actions) + 1 or len(thoughts) not in (0, len(actions)):
        counts = f"{len(screenshots)} screenshots and {len(thoughts)} step instructions"
        raise ValueError(f"its {len(actions)} actions do not pair up with its {counts}")


def _continual(row: Row, look: Look) -> Shown:
    """AndroidControl-CL's rows, whose points and boxes are shares of the screen."""
    screen, extra = look(_list(row.need("images"))[-1]), row.need("extra_info")
    asked = [turn["content"] for turn in _list(row.need("prompt")) if turn["role"] == "user"][-1]
    goal = _text(extra.get("instruction") or extra.get("goal") or asked.replace("<image>", ""))
    verb, target = extra["action_type"], row.need("reward_model")["ground_truth"]
    if plain_key(verb) not in ("click", "long_press"):
        text = None if plain_key(verb) == "finish" or target is None else _text(target)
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
    text = rest[1:-1] if (rest := rest.strip())[:1] + rest[-1:] == "[]" else rest or None
    return goal.strip(), thought.strip().removeprefix("thoughts:").strip(), build_action(verb, size, pixels, text)


def _step_name(text: str) -> str:
    found = STEP_NAME.search(text)
    return f"episode_{int(found[1])}_screenshot_{int(found[2])}" if found else ""


def _text(value: Any) -> str:
    """A TFRecord holds even one value as a list of bytes."""
    if isinstance(value, list):
        (value,) = value
    if isinstance(value, dict | bool) or value != value:  # NaN
        raise ValueError(f"{value!r:.60} should be text")
    value = "" if value is None else value
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _list(value: Any) -> list[Any]:
    value = read_json(value) if isinstance(value, str) else value
    if not isinstance(value, list):
        raise ValueError(f"{value!r:.60} should be a list")
    return value
