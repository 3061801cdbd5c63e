"""The built-in phone with planned faults, and a ledger of what really happened on it."""

import json
import os
import signal
import struct
import time
import zlib
from dataclasses import replace
from pathlib import Path

from rollout.devices.phone import Phone
from rollout.png import encode_png, open_png


class Unreliable(Phone):
    def __init__(self, folder):
        """A file in `folder` named by a task's seed holds a fault and the call that meets it, once."""
        super().__init__()
        self.folder, self.task, self.steps = Path(folder), None, 0

    def reset(self, task):
        self.task, self.steps = task, 0
        return self._meet("reset", super().reset(task))

    def step(self, action):
        self.steps += 1
        self._note("stepped")
        return self._meet("step", super().step(action))

    def judge(self):
        outcome = self._meet("judge", super().judge())
        self._note("judged", outcome.score)
        return outcome

    def _note(self, event, score=None):
        with (self.folder / "ledger.jsonl").open("a") as ledger:
            ledger.write(json.dumps([event, self.task.template, self.task.seed, self.steps, score]) + "\n")

    def _meet(self, call, result):
        plan = self.folder / str(self.task.seed)
        if not plan.exists() or (planned := plan.read_text().split())[1] != call:
            return result
        plan.unlink()
        self._note(planned[0])
        match planned[0]:
            case "corrupt":
                return replace(result, screenshot=open_png(_cut_short(encode_png(result.screenshot))))
            case "slow":
                time.sleep(1)
                return result
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill":
                os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(3600)


def read_ledger(folder):
    path = Path(folder) / "ledger.jsonl"
    return [tuple(json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


def _cut_short(png):
    """Half of the pixels are missing but every checksum holds, so only decoding can tell."""
    start = png.index(b"IDAT")
    chunk = png[start : start + 4 + struct.unpack(">I", png[start - 4 : start])[0] // 2]
    return (
        png[: start - 4] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[-12:]
    )
