"""Ends a child process."""

import os
import signal
import sys
from contextlib import suppress


def kill_group(pid: int) -> None:
    """Kills a process together with whatever it started, such as a browser."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)
