"""A device on its own thread. Some devices work only on the thread that built them, and any may hang."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from rollout.devices.base import Device
from rollout.errors import DeviceFault, InputError
from rollout.plugins import locate, safe_cause

T = TypeVar("T")


def as_failure(error: BaseException) -> DeviceFault | InputError:
    """Whatever a device raises, sys.exit() included, as one of the two errors that callers handle."""
    if not isinstance(error, DeviceFault | InputError):
        return DeviceFault(locate(error))
    if not safe_cause(error):
        error.__cause__ = None
    return error


class DeviceThread:
    def __init__(self, build: Callable[[], Device], name: str) -> None:
        self._build = build
        self._device: Device | None = None
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()  # a hang must not keep Python from exiting

    def submit(self, work: Callable[[Any], T]) -> Future[T]:
        """Runs `work(device)`. The first call builds the device."""

        def run() -> T:
            if self._device is None:
                self._device = self._build()
            return work(self._device)

        future: Future[T] = Future()
        self._calls.put((run, future))
        return future

    def close(self) -> Future[None]:
        """Closes the device after the calls before it, if they ever return."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()  # it must run even if nobody waits for it
        self._calls.put((lambda: None if self._device is None else self._device.close(), future))
        self._calls.put(None)
        return future

    def abandon(self) -> None:
        """Cuts a stuck call short, where the device has a way: a process is killed, and a lease is given up."""
        if abandon := getattr(self._device, "abandon", None):
            abandon()

    def _serve(self) -> None:
        while self._run(self._calls.get()):
            pass

    @staticmethod
    def _run(call: tuple[Callable[[], Any], Future[Any]] | None) -> bool:
        if call is None:
            return False
        work, future = call
        if future.running() or future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(as_failure(error))
        return True
