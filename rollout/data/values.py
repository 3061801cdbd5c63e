"""A row's screenshots and actions. A mistake is a ValueError, which the row's reader gives a place."""

import json
import os
import re
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image
from pydantic import ValidationError

from rollout import actions
from rollout.actions import DIRECTIONS, KEYS, Action, action_from_json, scroll
from rollout.elements import Box
from rollout.errors import DeviceFault
from rollout.io.documents import plain_key
from rollout.io.png import MAX_BYTES, MAX_PIXELS, check_size, open_png
from rollout.types import Screen

MAX_STEPS = 1000  # of an episode

Size = tuple[int, int]

_VERBS = {
    "tap": ("click",),
    "long_press": ("longpress", "hold"),
    "swipe": (),
    "scroll": (),
    "type": ("input_text", "type_text"),
    "key": (),
    "open_app": ("openapp", "open"),
    "back": ("navigate_back", "press_back"),
    "home": ("navigate_home", "press_home"),
    "wait": (),
    "ask": ("ask_user",),
    "finish": ("complete", "status"),
}
_VERB_OF = {name: verb for verb, others in _VERBS.items() for name in (verb, *others)}
_VERB = re.compile("|".join(name.replace("_", r"[-_\s]++") + r"\b" for name in sorted(_VERB_OF, key=len)[::-1]), re.I)
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?%?")


def read_screen(value: Any, folder: Path) -> Screen:
    """From a file's name, the file's bytes, or a Hugging Face image cell, which holds either."""
    if isinstance(value, Mapping):
        value = value.get("bytes") or value["path"]
    source = BytesIO(value) if isinstance(value, bytes) else _find(str(value), folder)
    name = source if isinstance(source, Path) else "a screenshot"
    if (source.stat().st_size if isinstance(source, Path) else len(value)) > MAX_BYTES:
        raise ValueError(f"{name} is past the limit of {MAX_BYTES // 2**20} MB")
    try:
        with Image.open(source, formats=("PNG", "JPEG", "WEBP")) as image:
            check_size(image)
            image.load()
            if image.format == "PNG":  # kept as it is, since encoding takes longer than all the rest
                return Screen.of(open_png(source.read_bytes() if isinstance(source, Path) else value))
            return Screen.of(image)
    except DeviceFault as error:
        raise ValueError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"{name} is past the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError) as error:
        raise ValueError(f"{name} is not a whole PNG, JPEG or WebP image") from error


def _find(name: str, folder: Path) -> Path:
    """Public files name folders on their authors' machines, so the name alone is enough."""
    given = PurePosixPath(name.replace("\\", "/"))
    for path in (folder / given, folder / given.name):
        if os.path.isfile(path):
            return path
    raise ValueError(f"there is no screenshot {given} in {folder}, which --images or data.images can change")


def read_action(value: Any, size: Size) -> Action:
    """From words such as "tap 540 1200", AndroidControl's JSON, or the JSON of stored episodes."""
    if isinstance(value, bytes) or (isinstance(value, str) and value.lstrip().startswith("{")):
        value = json.loads(value)
    if not isinstance(value, Mapping):
        return _from_words(str(value).strip(), size)
    if "kind" in value:
        try:
            return action_from_json(dict(value))
        except (KeyError, ValidationError) as error:
            raise ValueError(f"{value!r:.100} is not an action") from error
    text = next((value[name] for name in ("text", "direction", "app_name") if value.get(name) is not None), "")
    return build_action(value["action_type"], size, [value[a] for a in "xy" if value.get(a) is not None], text)


def read_box(value: Any, action: Action, size: Size) -> Box | None:
    """Left, top, right and bottom, in pixels or as percentages. Only a touch has one."""
    if value is None or not isinstance(action, actions.Tap | actions.LongPress):
        return None
    left, top, right, bottom = _points("box", _numbers(value, size) if isinstance(value, str) else value, size, 4)
    if not (left <= action.x <= right and top <= action.y <= bottom):
        raise ValueError(f"the box {value!r:.60} does not hold the touch: give left, top, right and bottom")
    return left, top, right, bottom


def build_action(name: str, size: Size, pixels: list[float], text: str) -> Action:
    """Each verb takes what it needs from the pixels and the text."""
    verb, word = _VERB_OF.get(plain_key(name)), plain_key(text)
    match verb:
        case "tap":
            return actions.Tap(*_points(verb, pixels, size, 2))
        case "long_press":
            return actions.LongPress(*_points(verb, pixels, size, 2))
        case "swipe":
            return actions.Swipe(*_points(verb, pixels, size, 4))
        case "scroll" if word in DIRECTIONS:
            return scroll(word, *size)
        case "key" if word in KEYS:
            return actions.Key(word)
        case "scroll" | "key":
            raise ValueError(
                f'{verb} cannot take "{text:.40}": give one of {", ".join(KEYS if verb == "key" else DIRECTIONS)}'
            )
        case "type":
            return actions.Type(text)
        case "open_app":
            return actions.OpenApp(text)
        case "ask":
            return actions.AskUser(text)
        case "finish":
            return actions.Finish(text)
        case "back":
            return actions.Back()
        case "home":
            return actions.Home()
        case "wait":
            return actions.Wait()
    raise ValueError(f'"{name:.40}" is not an action: start it with one of {", ".join(_VERBS)}')


def _from_words(words: str, size: Size) -> Action:
    found = _VERB.match(words)
    name, rest = (found[0], words[found.end() :].strip()) if found else (words, "")
    for pair in ("()", "[]", '""', "“”"):
        if len(rest) > 1 and rest[0] + rest[-1] == pair:
            rest = rest[1:-1]
    return build_action(name, size, _numbers(rest, size), rest)


def _numbers(text: str, size: Size) -> list[float]:
    numbers = enumerate(_NUMBER.findall(text))
    return [float(n[:-1]) * (size[i % 2] - 1) / 100 if n.endswith("%") else float(n) for i, n in numbers]


def _points(verb: str, pixels: list[float], size: Size, count: int) -> list[int]:
    if len(pixels) != count:
        raise ValueError(f"{verb} needs {count} numbers, x before y, and has {len(pixels)}")
    numbers = list(map(float, pixels))
    if all(0 <= n <= 1 for n in numbers) and any(n % 1 for n in numbers):
        raise ValueError(f"{verb} at {numbers} looks like shares of the screen: give pixels, or percentages with %")
    if not all(0 <= number <= size[index % 2] for index, number in enumerate(numbers)):
        raise ValueError(f"{verb} at {pixels} is off the screenshot, which is {size[0]}x{size[1]}")
    return [min(round(number), size[index % 2] - 1) for index, number in enumerate(numbers)]
