"""The built-in phone with planned faults, and a ledger of what really happened on it."""

import json
import os
import random
import signal
import struct
import time
import zlib
from dataclasses import replace
from pathlib import Path

from rollout.devices.phone import Phone
from rollout.io.png import encode_png, open_png

FAULTS = {
    "hang": ("reset", "step", "judge"),
    "crash": ("reset", "step", "judge"),
    "corrupt": ("reset", "step"),
    "kill": ("reset", "step", "judge"),
}


class Unreliable(Phone):
    def __init__(self, folder, chance=0, **options):
        """A file in `folder` named by a task's seed holds a fault and the call that meets it, once.

        Beside those, any call meets a fault with this `chance`.
        """
        super().__init__(**options)
        self.folder, self.task, self.steps, self.chance = Path(folder), None, 0, chance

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
        if plan.exists() and (planned := plan.read_text().split())[1] == call:
            plan.unlink()
            fault = planned[0]
        elif random.random() < self.chance:
            fault = random.choice([kind for kind, calls in FAULTS.items() if call in calls])
        else:
            return result
        self._note(fault)
        match fault:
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


def flaky_prm(state, candidates, chance=0.01, seconds=2):
    """At times it raises, and at times it answers late."""
    if (draw := random.random()) < chance:
        raise RuntimeError("the PRM is down")
    time.sleep(seconds if draw > 1 - chance / 4 else 0)
    tried = {earlier.action for earlier in state.history}
    return [float(candidate.action not in tried) for candidate in candidates]
