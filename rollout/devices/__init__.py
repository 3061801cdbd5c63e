"""Things that show a screen and take actions."""

from collections.abc import Mapping
from typing import Any

from rollout.devices.base import Device, check_device
from rollout.errors import InputError
from rollout.plugins import build_plugin

__all__ = ["Device", "check_device"]

BUILT_IN = {
    "phone": "rollout.devices.phone:Phone",
    "miniwob": "rollout.devices.miniwob:MiniWoB",
    "adb": "rollout.devices.android.adb:AdbPhone",
    "androidworld": "rollout.devices.android.androidworld:AndroidWorld",
    "androidlab": "rollout.devices.android.androidlab:AndroidLab",
    "mobilegym": "rollout.devices.mobilegym:MobileGym",
}
ANDROID = ("adb", "androidworld", "androidlab")  # each is one piece of hardware, which cannot be built twice


def load_device(name: str, args: Mapping[str, Any]) -> Device:
    device = build_plugin("device", name, args, BUILT_IN)
    if not isinstance(device, Device):
        raise InputError(f"device.name: {name} is not a device. Give it templates, reset, step, judge and close.")
    return device
