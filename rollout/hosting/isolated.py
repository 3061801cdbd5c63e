"""A device in a process of its own, so that a crash takes down nothing else and a hang can be killed."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from rollout.credentials.references import LENT, resolve_references
from rollout.errors import DeviceFault, InputError
from rollout.hosting.proxy import Proxy


class IsolatedDevice(Proxy):
    """Pickles pass only between this object and its own child, over the child's standard streams."""

    def __init__(self, name: str, args: Mapping[str, Any]) -> None:
        """Returns at once, so that a start which hangs can be abandoned too."""
        resolve_references("device", args)  # the child does too, and both then know what to hide
        self._built, self._stands_for = False, name.rpartition(":")[2]
        self._temporary = tempfile.mkdtemp(prefix="coach-")  # AndroidWorld's tasks write to fixed names there
        self._process = subprocess.Popen(
            [sys.executable, "-m", "rollout.hosting.child", self._temporary],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=LENT | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": self._temporary},
            start_new_session=True,  # Ctrl-C is for the parent, which still needs this one
        )
        self._send((name, dict(args)))

    def close(self) -> None:
        try:
            if self._built:
                self._call("close")
        finally:
            self.abandon()
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                with suppress(OSError):
                    pipe.close()

    def abandon(self) -> None:
        if self._process.returncode is None:  # once it is reaped, its id may belong to another process
            kill_group(self._process.pid)
            self._process.wait()
        shutil.rmtree(self._temporary, ignore_errors=True)

    def _call(self, method: str, *arguments: object) -> Any:
        if not self._built:  # the child's first reply names the device's optional methods
            for optional in self._receive():
                setattr(self, optional, partial(self._call, optional))
            self._built = True
        self._send((method, arguments))
        return self._receive()

    def _send(self, request: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # a dead child shows in the reply
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            reply = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.abandon()
            raise DeviceFault(f"the device's process ended with status {self._process.returncode}") from error
        if isinstance(reply, DeviceFault | InputError):
            raise reply
        return reply


def kill_group(pid: int) -> None:
    """Kills a process together with whatever it started, such as a browser."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
