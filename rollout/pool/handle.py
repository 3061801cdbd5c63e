"""One device's place in a pool: it is started, called under deadlines, and shut."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from rollout.devices.base import Device, ask_for_elements
from rollout.errors import DeviceFault, InputError
from rollout.hosting.thread import DeviceThread
from rollout.types import Template

T = TypeVar("T")
Phase = Literal["start", "reset", "step", "judge"]

CLOSE_SECONDS = 30  # for a device to tear its task down


@dataclass(frozen=True)
class Limits:
    """Deadlines are in seconds."""

    start: float = math.inf
    reset: float = math.inf
    step: float = math.inf
    judge: float = math.inf
    retries: int = 0  # more tries for a task whose episode faulted
    quarantine: float = 2.0  # the first wait of a device that keeps failing


class DeviceHandle:
    def __init__(self, name: str, build: Callable[[], Device], limits: Limits, elements: bool = False) -> None:
        """With `elements`, the device is asked for them, and an observation without them is a fault."""
        self.name, self.limits, self._build, self.elements = name, limits, build, elements
        self.templates: Sequence[Template] = ()
        self._thread: DeviceThread | None = None
        self._stuck = False

    @property
    def is_open(self) -> bool:
        return self._thread is not None

    async def open(self) -> None:
        self._thread, self._stuck = DeviceThread(self._build, self.name), False
        try:
            self.templates = await self.call("start", lambda device: device.templates())
            if self.elements:
                await self.call("start", ask_for_elements)
        except BaseException:
            await self.shut()
            raise

    async def call(self, phase: Phase, work: Callable[[Any], T]) -> T:
        """Raises DeviceFault, or InputError, if the device fails or misses the phase's deadline."""
        assert self._thread, "the device is shut"
        seconds = getattr(self.limits, phase)
        try:
            async with asyncio.timeout(seconds if math.isfinite(seconds) else None):
                return await asyncio.wrap_future(self._thread.submit(work))
        except TimeoutError:
            self._stuck = True
            raise DeviceFault(f"{phase} took over {seconds:g} seconds (device.{phase}_timeout)") from None
        except asyncio.CancelledError:
            self._stuck = True
            raise

    def ask(self, work: Callable[[Any], T]) -> T:
        """For other threads, while the device waits for its action."""
        assert self._thread, "the device is shut"
        return self._thread.submit(work).result()

    async def shut(self) -> None:
        thread, self._thread = self._thread, None
        if thread is None:
            return
        closed = thread.close()
        try:
            if not self._stuck:
                with suppress(DeviceFault, InputError, TimeoutError):
                    await asyncio.wait_for(asyncio.wrap_future(closed), CLOSE_SECONDS)
        finally:
            if not closed.done():
                await asyncio.to_thread(thread.abandon)
