"""Checks the `mobilegym` device against a built checkout, which it serves on loopback, in four browsers.

Scripts pass three tasks and fail them by doing nothing, snapshots move between browsers, and SSMA trains.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psutil
import urllib3
from PIL import ImageChops
from report import report
from stand_ins.adbd import free_port

from rollout import Action, Back, Finish, OpenApp, Tap, Task, Type, Wait
from rollout.devices.mobilegym import MobileGym

TRAINED = ("notes.CreateNewNote", "notes.AddNewTodo", "calendar.ToggleShowWeekNumber", "clock.CountAlarms")
STATUS_BAR = 40  # pixels, with the time in them


def script(template: str, instruction: str) -> list[Action]:
    """For a screen of 360 by 800. The text to type is the instruction's, between its corner brackets."""
    text = instruction.partition("\u300c")[2].partition("\u300d")[0]
    return {
        "notes.CreateNewNote": [Tap(295, 656), Tap(150, 168), Type(text), Wait(1), Back(), Back()],
        "notes.AddNewTodo": [Tap(269, 755), Tap(295, 656), Type(text, enter=True)],
        "clock.CountAlarms": [OpenApp("answer_sheet"), Tap(180, 156), Type("7"), Back(), Tap(180, 755)],
    }[template]


@contextmanager
def served(checkout: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = ["npm", "run", "preview", "--", "--host", "127.0.0.1", "--port", str(port), "--strictPort"]
    server = psutil.Popen(command, cwd=checkout, stdout=sys.stderr)
    try:
        urllib3.request("GET", url, retries=urllib3.Retry(8, backoff_factor=0.2))
        yield url
    finally:
        for process in (*server.children(recursive=True), server):
            process.terminate()


def try_task(one: MobileGym, other: MobileGym, task: Task) -> dict[str, Any]:
    """`other` takes over from a snapshot, two actions before the end."""
    one.reset(task)
    one.step(Finish())
    untouched, actions = one.judge().score, script(task.template, one.reset(task).instruction)
    for action in actions[:-2]:
        one.step(action)
    snapshot = one.snapshot()
    other.reset(task)
    other.restore(snapshot)
    same = other.snapshot() == snapshot
    last = [[device.step(action) for action in (*actions[-2:], Wait(1), Finish())][-1] for device in (one, other)]
    below = [seen.screenshot.crop((0, STATUS_BAR, 360, 800)) for seen in last]
    changed = sum(ImageChops.difference(*below).convert("L").histogram()[32:]) / (360 * (800 - STATUS_BAR))
    scores = {"untouched": untouched, "scripted": one.judge().score, "restored": other.judge().score}
    return scores | {
        "same_state": same,
        "paths_compared": len(snapshot["changes"]),
        "pixels_changed": round(changed, 4),
    }


def train(checkout: Path, url: str) -> dict[str, Any]:
    """The shipped recipe with the tiny model, which cannot read these screens. This checks the code, not learning."""
    overrides = [
        *("model.name=tiny-phone", "model.threads=1", "format.name=compact", "collection.max_tokens=12"),
        *(f"device.args.checkout={checkout}", f"device.args.url={url}", "device.args.scale=1", "device.count=4"),
        *(f"tasks.train={','.join(TRAINED)}", "tasks.eval=null", "tasks.max_steps=3", "collection.episodes=4"),
        *("budget.iterations=3", "eval.episodes=0", "algorithm.replay=4"),
        *("audit.screens=2", "audit.candidates=2", "audit.rollouts=1"),
    ]
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "coach.train", "mobilegym", *overrides, "--out", run]
        subprocess.run(command, check=True, stdout=sys.stderr)
        summary = json.loads(Path(run, "summary.json").read_text())
        rows = list(map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()))
    figures = {key: summary[key] for key in ("iteration", "device_steps", "faults")}
    return figures | {
        "browsers": rows[-1]["pool/in_service"],
        "actor_updated": sum(row.get("actor/grad_norm", 0) > 0 for row in rows),
        "audited_screens": sum(row.get("audit/screens", 0) for row in rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--save", action="store_true", help="write results/mobilegym.json")
    arguments = parser.parse_args()
    checkout, started = arguments.checkout.resolve(), time.monotonic()
    with served(checkout) as url:
        with closing(MobileGym(checkout, url, scale=1)) as one, closing(MobileGym(checkout, url, scale=1)) as other:
            splits = Counter(template.split for template in one.templates())
            names = ("notes.CreateNewNote", "notes.AddNewTodo", "clock.CountAlarms")
            tasks = {name: try_task(one, other, Task(name, 1)) for name in names}
        figures = {"templates": dict(splits), "tasks": tasks, "ssma": train(checkout, url)}
    report("mobilegym", figures | {"minutes": round((time.monotonic() - started) / 60, 1)}, arguments.save)


if __name__ == "__main__":
    main()
