"""The other end of a Child."""

import os
import pickle
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from rollout.hosting.process import kill_group
from rollout.hosting.thread import as_failure


def main(temporary: str) -> None:
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # adb, for one, would eat requests
    os.dup2(2, 1)  # and prints would get into the replies
    requests: SimpleQueue[Any] = SimpleQueue()
    built: list[object] = []

    def listen() -> None:
        """Sees the parent die even during a hang."""
        with suppress(Exception):
            while True:
                requests.put(pickle.load(incoming))
        shutil.rmtree(temporary, ignore_errors=True)
        kill_group(os.getpid())

    def answer(work: Callable[[], object]) -> None:
        try:
            reply = pickle.dumps(work())
        except BaseException as error:
            reply = pickle.dumps(as_failure(error))
        with suppress(BrokenPipeError):
            outgoing.write(reply)
            outgoing.flush()

    def call() -> object:
        work, arguments = requests.get()
        return work(built[0], *arguments)

    threading.Thread(target=listen, daemon=True).start()
    answer(lambda: built.append(requests.get()()))
    while True:
        answer(call)


if __name__ == "__main__":
    main(sys.argv[1])
