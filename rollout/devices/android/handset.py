"""What every device on adbutils shares: a clean start, actions, screenshots, elements and checks."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rollout.actions import Action, Finish
from rollout.devices.android.claims import claim
from rollout.devices.android.console import ask_console
from rollout.devices.android.controls import KEYBOARD, ActionRefused, Controls
from rollout.devices.android.dumps import Dump
from rollout.devices.android.link import EMULATOR, Link
from rollout.devices.android.nodes import is_turned, read_nodes
from rollout.devices.android.restoring import ROTATION, Originals
from rollout.devices.base import Caption, Finding, OptionalElements
from rollout.errors import DeviceFault, InputError, suggest
from rollout.types import Observation

Seconds = Annotated[float, Field(gt=0, le=1e6)]

LOOKS = 3  # at a screen that turns between its dump and its screenshot


class HandsetOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    serial: str | None = None
    server: str | None = None
    snapshot: str | None = Field(None, pattern=r"^[\w.-]+$")
    console_port: int | None = Field(None, ge=1, le=65535)
    rotation: int | None = Field(0, ge=0, le=3)
    unicode: bool = False
    settle_seconds: float = Field(1.0, ge=0, le=60)
    timeout: Seconds = 30
    boot_timeout: Seconds = 300


def read_options(given: Mapping[str, Any], own: Sequence[str]) -> HandsetOptions:
    """`own` names the device's other arguments, for the suggestion."""
    try:
        return HandsetOptions(**given)
    except ValidationError as error:
        if unknown := [key for key in given if key not in HandsetOptions.model_fields]:
            fix = suggest(unknown[0], [*own, *HandsetOptions.model_fields])
            raise InputError(f'device.args: there is no argument "{unknown[0]}". {fix}') from error
        raise


class Handset(OptionalElements):
    def __init__(self, options: HandsetOptions, apps: Mapping[str, str]) -> None:
        """`apps` gives packages by the names that a policy may open them by."""
        self.options, self._apps = options, {name.casefold(): package for name, package in apps.items()}
        self.link = Link(options.serial, options.server, options.timeout)
        emulator = EMULATOR.fullmatch(self.link.serial)
        self._console_port = options.console_port or (int(emulator[1]) if emulator else None)
        if options.snapshot and not self._console_port:
            raise InputError(
                f"device.args.snapshot: {self.link.serial} is no local emulator. Give console_port, or remove snapshot."
            )
        self.controls = Controls(self.link.run, self.open_app, self.may_go_on)
        self.originals = Originals(self.link)
        self._claim = claim(self.link.serial, self.link.server)
        try:
            self.link.wait_for_boot(options.boot_timeout)
        except BaseException:
            self._claim.release()
            raise

    def close(self) -> None:
        try:
            self.originals.put_back()
        finally:
            self._claim.release()

    def console(self, command: str) -> str:
        if not self._console_port:
            raise DeviceFault(f"{self.link.serial} is no local emulator, so it has no console")
        return ask_console(self._console_port, command, self.options.boot_timeout)

    def start_afresh(self) -> None:
        options = self.options
        self.originals.remember(keyboard=options.unicode)
        if options.snapshot:
            self.console(f"avd snapshot load {options.snapshot}")
        self.link.wait_for_boot(options.boot_timeout)
        self.controls.wake()
        if options.rotation is not None:
            self.link.run(["settings", "put", "system", "accelerometer_rotation", "0"])
            self.link.run(["settings", "put", "system", "user_rotation", str(options.rotation)])
        if options.unicode:
            self.link.run(["ime", "enable", KEYBOARD])
            self.link.run(["ime", "set", KEYBOARD])

    def first_look(self, instruction: str) -> Observation:
        time.sleep(self.options.settle_seconds)
        seen, expected = self.look(instruction), self.link.input_size()
        if sorted(size := seen.screenshot.size) != sorted(expected):  # an app may turn the screen
            raise DeviceFault(
                f"screenshots are {size}, but taps are measured in {expected}. Run: adb shell wm size reset"
            )
        return seen

    def act(self, action: Action, instruction: str) -> Observation:
        refused = self.controls.perform(action)
        if not isinstance(action, Finish):
            time.sleep(self.options.settle_seconds)
        return replace(self.look(instruction), refused=refused)

    def look(self, instruction: str) -> Observation:
        if not self._shows_elements:
            return Observation(instruction, self.link.screenshot())
        for _ in range(LOOKS):
            roots, screenshot = self.dump().roots, self.link.screenshot()  # a dump waits for the screen to be still
            if not is_turned(roots, screenshot.size):
                return Observation(instruction, screenshot, elements=read_nodes(roots, (0, 0, *screenshot.size)))
        raise DeviceFault(f"{self.link.serial}: its UI dump is turned against its screenshot of {screenshot.size}")

    def dump(self) -> Dump:
        return self.link.dump()

    def may_go_on(self) -> bool:
        return True

    def installed(self) -> list[str]:
        return re.findall(r"^package:(\S+)", self.link.run(["pm", "list", "packages"]), re.M)

    def packages_called(self, name: str, among: Sequence[str]) -> list[str]:
        """By a name in the task file, by the package, or by its last word."""
        wanted = self._apps.get(name.casefold(), name).casefold()
        matches = [package for package in among if package.casefold() == wanted]
        return matches or [p for p in among if p.casefold().rpartition(".")[2] == wanted.replace(" ", "")]

    def open_app(self, name: str) -> None:
        if len(matches := self.packages_called(name, self.installed())) != 1:
            raise ActionRefused(f"{len(matches)} installed apps are called {name!r:.40}")
        self.launch(matches[0])

    def launch(self, package: str) -> None:
        rotation = [self.originals.command_for("system", key) for key in ROTATION]  # monkey resets both
        # monkey presses no key here, but without --pct-syskeys it gives up on a device that has none.
        launch = ["monkey", "--pct-syskeys", "0", "-p", package, "-c", "android.intent.category.LAUNCHER", "1"]
        failed = self.link.shell(launch).status
        for command in rotation:
            self.link.run(command)
        if failed:
            raise ActionRefused(f"{package} has no screen to open")

    def inspect(self) -> Sequence[Finding]:
        self.start_afresh()
        size, snapshot = self.first_look("").screenshot.size, self.options.snapshot
        return [
            Finding("screen", True, f"unlocked, {size[0]}x{size[1]}"),
            Finding("snapshot", True if snapshot else None, f"loaded {snapshot}" if snapshot else "none is named"),
            self.controls.check_taps(self._labels),
        ]

    def _labels(self) -> list[Caption]:
        time.sleep(self.options.settle_seconds)
        labels = []
        for element in self.link.dump().attributes:
            left, top, right, bottom = map(int, re.findall(r"-?\d+", element["bounds"]))  # read_dump has checked them
            text = element.get("text") or element.get("content-desc", "")
            labels.append(Caption(text, (left + right) // 2, (top + bottom) // 2))
        return labels
