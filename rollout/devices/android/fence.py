"""Keeps a policy within a task file's apps, however it came to leave them."""

import re
import time
from collections.abc import Collection

from rollout.devices.android.link import Link
from rollout.errors import DeviceFault

# The activity in front. A keyboard or a system alert is only a window over it.
_FRONT = re.compile(r"\bmFocusedApp=.*? u\d+ ([\w.]+)/([\w.$]+)")
_WINDOW = re.compile(r"\bmCurrentFocus=.*? u\d+ ([\w.]+)/([\w.$]+)")
_SHADE = re.compile(r"\bmCurrentFocus=.* (NotificationShade|StatusBar)\}")
_HOME = "cmd package resolve-activity --brief -a android.intent.action.MAIN -c android.intent.category.HOME"
_DIALOGS = ("android", "com.android.intentresolver", "com.android.systemui")
_SETTINGS, _SHADE_NAME = "com.android.settings", "the notification shade"
RETURN_SECONDS = 0.5


class Fence:
    def __init__(self, link: Link, packages: Collection[str]) -> None:
        self._link, self.packages = link, packages
        self._launchers = re.findall(r"^([\w.]+)/", link.shell(_HOME.split()).text, re.M)

    def outsider(self) -> str:
        """What is in front, if the policy may not use it."""
        windows = self._link.run(["dumpsys", "window"])
        if _SHADE.search(windows) and _SETTINGS not in self.packages:  # its tiles change settings
            return _SHADE_NAME
        if not (front := _FRONT.search(windows) or _WINDOW.search(windows)):
            return ""
        package, activity = front.groups()
        # Only this activity of its package, whose others uninstall apps and manage every app's permissions.
        asks_permission = activity.endswith(".GrantPermissionsActivity")
        return "" if asks_permission or package in (*self.packages, *self._launchers, *_DIALOGS) else package

    def bring_back(self) -> str:
        """Leaves an outsider and returns why, or "" if there was none. Back comes first, to undo a link."""
        if not (found := self.outsider()):
            return ""
        for key in ("BACK", "HOME", "HOME"):
            self._link.run(["input", "keyevent", f"KEYCODE_{key}"])
            if not self.outsider():
                return outside(found)
            time.sleep(RETURN_SECONDS)  # so that a slow transition gets no second key
            if not self.outsider():
                return outside(found)
        raise DeviceFault(f"{outside(found)}, and stays in front. Close it, or add it under apps")


def outside(name: str) -> str:
    return f"{name} is not among the task file's apps"
