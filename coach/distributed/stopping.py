"""Ctrl-C and SIGTERM, as requests to stop once nothing would be lost."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from coach.distributed.machine import is_rank

log = logging.getLogger(__name__)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """The signals so far. A second one stops at once."""
    requests: list[int] = []

    def handle(number: int) -> None:
        if requests and not is_rank():  # a rank may get one signal twice: directly, and from its launcher
            raise KeyboardInterrupt
        requests.append(number)
        if not is_rank():  # whatever started it has said so
            log.info("\nStopping once the run has saved. A second Ctrl-C or signal stops it at once.")

    with handling_signals(handle):
        yield requests


@contextmanager
def handling_signals(handle: Callable[[int], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: handle(got)))
        yield
