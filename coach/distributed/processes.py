"""Starts a trainer or a server as a process that cannot outlive this one."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from coach.distributed import guard
from rollout.hosting.isolated import kill_group


def usable_cores() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


class GuardedProcess:
    def __init__(
        self, command: Sequence[str], cores: Sequence[int], env: Mapping[str, str], output: IO[bytes] | None = None
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, ",".join(map(str, cores)), *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,  # or Ctrl-C would reach it twice, which means "do not save"
        )

    def poll(self) -> int | None:
        return self._process.poll()

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has just ended
            self._process.stdin.write(b"\n")

    def close(self) -> None:
        """Ends it and anything that it left behind, which could otherwise keep a GPU's memory."""
        assert self._process.stdin
        self._process.stdin.close()
        kill_group(self._process.pid)
        self._process.wait()
