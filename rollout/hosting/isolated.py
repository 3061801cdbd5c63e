"""A device in a child process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rollout.devices import Device, load_device
from rollout.devices.base import check_observation
from rollout.hosting.process import ChildProcess
from rollout.hosting.proxy import Proxy
from rollout.io.png import encode_png, open_png
from rollout.types import Observation

OPTIONAL = ("lesson", "vocabulary", "approves", "inspect", "scripts", "show_elements")


class IsolatedDevice(Proxy):
    def __init__(self, name: str, args: Mapping[str, Any]) -> None:
        """Returns at once, so that a start which hangs can be abandoned too."""
        self._child = ChildProcess("device", partial(load_device, name, dict(args)))

    def close(self) -> None:
        try:
            if self._child.built:
                self._call("close")
        finally:
            self._child.close()

    def abandon(self) -> None:
        self._child.kill()

    def _call(self, method: str, *arguments: object) -> Any:
        if not self._child.built:
            for extra in self._child.call(_optional_methods):
                setattr(self, extra, partial(self._call, extra))
        return self._child.call(_run, method, arguments)


def _optional_methods(device: Device) -> list[str]:
    return [method for method in OPTIONAL if hasattr(device, method)]


def _run(device: Device, method: str, arguments: Sequence[object]) -> object:
    result = getattr(device, method)(*arguments)
    if isinstance(result, Observation):
        seen = check_observation(result, "the device")  # here, since what is wrong with it may not pickle
        return replace(seen, screenshot=open_png(encode_png(seen.screenshot)))
    return result
