"""Things that show a screen and take actions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollout.devices.base import Device, check_device
from rollout.errors import InputError
from rollout.plugins import build_plugin, find_plugin

__all__ = ["Device", "check_device"]

BUILT_IN = {
    "phone": "rollout.devices.phone:Phone",
    "browser": "rollout.devices.browser:Browser",
    "gymnasium": "rollout.devices.gym.device:Gymnasium",
    "miniwob": "rollout.devices.miniwob:MiniWoB",
    "adb": "rollout.devices.android.adb:AdbPhone",
    "androidworld": "rollout.devices.android.androidworld:AndroidWorld",
    "androidlab": "rollout.devices.android.androidlab:AndroidLab",
    "mobilegym": "rollout.devices.mobilegym:MobileGym",
}
ANDROID = ("adb", "androidworld", "androidlab")  # each is one piece of hardware, which cannot be built twice
WITH_TASK_FILE = {
    "adb": "rollout.devices.android.adb:read_revisions",
    "browser": "rollout.devices.browser.taskfile:read_revisions",
}


def task_revisions(name: str, args: Mapping[str, Any]) -> dict[str, str]:
    """By template, for a built-in device whose tasks are in a file. It checks that file, and starts nothing."""
    if name not in WITH_TASK_FILE or not isinstance(file := args.get("tasks"), str):
        return {}
    return find_plugin("device.name", name, WITH_TASK_FILE)(Path(file))


def load_device(name: str, args: Mapping[str, Any]) -> Device:
    device = build_plugin("device", name, args, BUILT_IN)
    if not isinstance(device, Device):
        raise InputError(f"device.name: {name} is not a device. Give it templates, reset, step, judge and close.")
    return device
