"""Ctrl-C and SIGTERM, as requests to stop once nothing would be lost."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from coach.cluster.machine import is_rank

log = logging.getLogger(__name__)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """The signals so far. A second one stops at once."""
    requests: list[int] = []

    def handle(number: int, frame: FrameType | None) -> None:
        if requests and not is_rank():  # a rank may get one signal twice: directly, and from its launcher
            raise KeyboardInterrupt
        requests.append(number)
        if not is_rank():  # whatever started it has said so
            log.info("\nStopping once the run has saved. A second Ctrl-C or signal stops it at once.")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield requests
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
