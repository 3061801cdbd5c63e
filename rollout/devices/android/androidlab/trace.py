"""An episode in the layout that AndroidLab's judges read: each line is a state and the action taken in it."""

import json
import re
import shutil
import tempfile
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from rollout.actions import Action, Back, Finish, Home, Key, LongPress, OpenApp, Swipe, Tap, Type
from rollout.devices.android.androidlab.tasks import LabTask
from rollout.io.png import encode_png

MAX_REPEATS = 7


@dataclass(frozen=True)
class Moment:
    screenshot: Image.Image
    xml: str | None  # None if the dump failed
    query_output: str


class Trace:
    def __init__(self, run: Path, task: LabTask) -> None:
        _set_aside(run, task)
        self.task, self.folder = task, run / f"{task.id}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"
        self.file, self.lines = self.folder / "traces" / "trace.jsonl", 0
        for name in ("traces", "xml", "Screen"):
            (self.folder / name).mkdir(parents=True)
        self.file.touch()
        self._recent: deque[dict[str, Any]] = deque(maxlen=MAX_REPEATS)

    @property
    def stuck(self) -> bool:
        """Upstream ends such an episode, and its judges read no further."""
        return self._recent.count(self._recent[-1]) == MAX_REPEATS

    def add(self, before: Moment, action: Action) -> None:
        xml, image = self.folder / "xml" / f"{self.lines}.xml", self.folder / "Screen" / f"{self.lines}.png"
        image.write_bytes(encode_png(before.screenshot))
        if before.xml:
            xml.write_text(before.xml, encoding="utf-8")
        line = {
            "trace_id": self.folder.name,
            "index": self.lines,
            "target": self.task.instruction,
            "image": image.as_posix(),
            "xml": xml.as_posix() if before.xml else "ERROR",
            "ac_xml": None,
            "window": before.screenshot.size,
            "parsed_action": _describe(action),
        } | ({"command": {self.task.query: before.query_output}} if self.task.query else {})
        with self.file.open("a") as file:
            file.write(json.dumps(line) + "\n")
        self.lines += 1
        self._recent.append(_describe(action))


def _set_aside(run: Path, task: LabTask) -> None:
    """Upstream reads one trace per task. An earlier one may be another evaluation's, so it is kept."""
    for earlier in list(run.glob(f"{task.id}_*")):
        if re.fullmatch(r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d", earlier.name.removeprefix(task.id)):
            aside = run.parent.with_name(f"{run.parent.name}-earlier") / run.name  # where upstream does not look
            aside.mkdir(parents=True, exist_ok=True)
            shutil.move(earlier, tempfile.mkdtemp(prefix=f"{task.id}-", dir=aside))


def _describe(action: Action) -> dict[str, Any]:
    def do(name: str, **arguments: object) -> dict[str, Any]:
        return {"operation": "do", "action": name} | ({"kwargs": arguments} if arguments else {})

    match action:
        case Finish(answer):
            return {"operation": "finish", "action": "finish", "kwargs": {"message": answer}}
        case Tap(x, y) | LongPress(x, y):
            return do("Tap" if isinstance(action, Tap) else "Long Press", element=[x, y])
        case Swipe(x, y, x2, y2):
            return do("Swipe", element=[x, y], end=[x2, y2])
        case Type(text):
            return do("Type", text=text)
        case OpenApp(name):
            return do("Launch", app=name)
        case Key(name):
            return do(f"Press {name.capitalize()}")
        case Back() | Home():
            return do(f"Press {type(action).__name__}")
    return do("Wait")
