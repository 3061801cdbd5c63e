"""The Chromium that the devices in a browser run on."""

import os
import shutil
from typing import Any

from rollout.errors import InputError

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


def find_chromium(setting: str | None) -> str:
    """Without a setting, $COACH_CHROMIUM and then PATH are tried."""
    setting = setting or os.environ.get("COACH_CHROMIUM")
    if found := next(filter(None, map(shutil.which, [setting] if setting else BROWSERS)), None):
        return found
    cause = f"there is no program {setting}" if setting else "no Chromium is on PATH"
    raise InputError(f"device.args.chromium: {cause}. Install it (apt-get install chromium), or give its path here.")


def launch_options(executable: str) -> dict[str, Any]:
    """The trainer handles signals, and finishes its iteration first."""
    return {"executable_path": executable, "handle_sigint": False, "handle_sigterm": False}


def launch_failure(executable: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0]
    return InputError(f"device.args.chromium: {executable} did not start: {cause}. Name a working Chromium.")
