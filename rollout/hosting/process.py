"""A device in a process of its own, so that a crash takes down nothing else and a hang can be killed."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rollout.actions import Action
from rollout.errors import DeviceFault, InputError
from rollout.types import Observation, Outcome, Task, Template


def kill_group(pid: int) -> None:
    """Kills a process together with whatever it started, such as a browser."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


class DeviceProcess:
    """Pickles pass only between this object and its own child, over the child's standard streams."""

    def __init__(self, name: str, args: Mapping[str, Any]) -> None:
        """Returns at once. The first call waits for the device to be built."""
        self._unbuilt: tuple[str, dict[str, Any]] | None = (name, dict(args))
        self._temporary = tempfile.mkdtemp(prefix="device-")  # AndroidWorld's tasks write to fixed names there
        self._child = subprocess.Popen(
            [sys.executable, "-m", "rollout.hosting.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": self._temporary},
            start_new_session=True,  # Ctrl-C is for the trainer, which still needs its devices
        )

    def templates(self) -> Sequence[Template]:
        return self._call("templates")

    def reset(self, task: Task) -> Observation:
        return self._call("reset", task)

    def step(self, action: Action) -> Observation:
        return self._call("step", action)

    def judge(self) -> Outcome:
        return self._call("judge")

    def close(self) -> None:
        try:
            if self._unbuilt is None:
                self._call("close")
        finally:
            self.abandon()
            for pipe in filter(None, (self._child.stdin, self._child.stdout)):
                with suppress(OSError):
                    pipe.close()

    def abandon(self) -> None:
        if self._child.returncode is None:  # once it is reaped, its id may belong to another process
            kill_group(self._child.pid)
            self._child.wait()
        shutil.rmtree(self._temporary, ignore_errors=True)

    def _call(self, method: str, *arguments: object) -> Any:
        if self._unbuilt:
            for extra in self._exchange(self._unbuilt):
                setattr(self, extra, partial(self._call, extra))
            self._unbuilt = None
        return self._exchange((method, arguments))

    def _exchange(self, request: object) -> Any:
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            reply = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.abandon()
            raise DeviceFault(f"the device's process ended with status {self._child.returncode}") from error
        if isinstance(reply, DeviceFault | InputError):
            raise reply
        return reply
