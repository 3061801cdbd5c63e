"""The Chromium that the devices in a browser run on."""

import os
import shutil
import threading
from typing import Any, ClassVar

from rollout.errors import InputError

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
NOWHERE = "nowhere.invalid"  # a host that the browser gives up on without asking anyone
_FLAGS = [
    "--disable-gpu",
    "--disable-partial-raster",  # partial redraws differ in their last bit
    f"--host-resolver-rules=MAP {NOWHERE} ~NOTFOUND",
]


class Chromium:
    """Playwright allows one driver per thread, so every device on a thread is a page of one browser."""

    by_thread: ClassVar[dict[threading.Thread, "Chromium"]] = {}

    def __init__(self, executable: str) -> None:
        from playwright.sync_api import Error, sync_playwright

        self.users, self.driver = 0, sync_playwright().start()
        try:
            self.chromium = self.driver.chromium.launch(args=_FLAGS, **launch_options(executable))
        except Error as error:
            self.driver.stop()
            raise launch_failure(executable, error) from error

    @classmethod
    def join(cls, executable: str) -> "Chromium":
        thread = threading.current_thread()
        browser = cls.by_thread[thread] = cls.by_thread.get(thread) or cls(executable)
        browser.users += 1
        return browser

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            del self.by_thread[threading.current_thread()]
            self.driver.stop()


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
