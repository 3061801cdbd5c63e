"""The other end of a DeviceProcess."""

import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from rollout.devices import load_device
from rollout.hosting.process import kill_group
from rollout.hosting.thread import as_failure
from rollout.png import encode_png, open_png
from rollout.types import Observation

OPTIONAL = ("lesson", "vocabulary", "approves", "inspect", "script")


def main() -> None:
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # adb, for one, would eat requests
    os.dup2(2, 1)  # and a device's prints would get into the replies
    requests: SimpleQueue[Any] = SimpleQueue()
    device = None

    def listen() -> None:
        """Sees the parent die even while the device hangs."""
        with suppress(Exception):
            while True:
                requests.put(pickle.load(incoming))
        kill_group(os.getpid())

    def build(name: str, args: dict[str, Any]) -> list[str]:
        nonlocal device
        device = load_device(name, args)
        return [method for method in OPTIONAL if hasattr(device, method)]

    def call(method: str, arguments: tuple[Any, ...]) -> object:
        result = getattr(device, method)(*arguments)
        if isinstance(result, Observation):
            return replace(result, screenshot=open_png(encode_png(result.screenshot)))
        return result

    threading.Thread(target=listen, daemon=True).start()
    while True:
        outgoing.write(_reply(partial(build if device is None else call, *requests.get())))
        outgoing.flush()


def _reply(work: Callable[[], object]) -> bytes:
    try:
        return pickle.dumps(work())
    except BaseException as error:
        return pickle.dumps(as_failure(error))


if __name__ == "__main__":
    main()
