"""One device behind an adb server. Every call has a time limit and reports how it failed."""

import json
import logging
import re
import shlex
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from adbutils import AdbClient, AdbConnection, AdbError
from PIL import Image

from rollout.devices.android.dumps import Dump, NoDump, read_dump
from rollout.devices.android.hiding import arguments_of, hide, program_of
from rollout.errors import DeviceFault, InputError
from rollout.io.png import open_png

DUMP_FILE = "/data/local/tmp/android-coach.xml"
DUMP_TRIES = 3
POLL_SECONDS = 0.5
EMULATOR = re.compile(r"emulator-(\d+)")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShellResult:
    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace").replace("\r\n", "\n")


class _Client(AdbClient):
    def make_connection(self, timeout: float | None = None) -> AdbConnection:
        # Left to itself, adbutils answers a refusal by starting a stray server on the default port.
        socket.create_connection((self.host, self.port), 3).close()
        return super().make_connection()  # under the client's own time limit, not adbutils' ten minutes

    def serials(self) -> list[str]:
        """adbutils would cut a serial at its first space, which those of wireless debugging can have."""
        with self.make_connection() as connection:
            connection.send_command("host:devices")
            connection.check_okay()
            return [line.partition("\t")[0] for line in connection.read_string_block().splitlines() if line]


class Link:
    def __init__(self, serial: str | None, server: str | None, timeout: float) -> None:
        """Without a serial, the server must have exactly one device, and that an emulator."""
        self.secrets: Sequence[str] = ()  # no fault shows these
        host, _, port = (server or "").rpartition(":")
        if server and not (port.isdecimal() and 0 < int(port) < 65536):
            raise InputError(f"device.args.server: {server} has no port. Write it like 127.0.0.1:5037.")
        self._client = _Client(host.replace("localhost", "127.0.0.1"), int(port or 0), timeout)
        self.server, self.serial = f"{self._client.host}:{self._client.port}", serial or "the device"
        try:
            with self._reporting("host:devices"):
                attached = self._client.serials()
        except DeviceFault as error:
            raise InputError(f"{error}. Start it with: adb -P {self._client.port} start-server") from error
        if not serial and len(attached) != 1:
            listed = ", ".join(attached) or "no device"
            raise InputError(f"device.addresses: adb lists {listed}. Attach one, or name each serial that you want.")
        if not serial and not EMULATOR.fullmatch(attached[0]):
            raise InputError(
                f"device.addresses: {attached[0]} may be someone's own phone, so it must be named. To let a policy "
                f"drive it, add {shlex.quote(f'device.addresses={json.dumps(attached)}')}, "
                f"or for a worker, {shlex.quote(f'serial={attached[0]}')}."
            )
        self.serial = serial or attached[0]
        self._device = self._client.device(self.serial)

    def shell(self, command: str | Sequence[str]) -> ShellResult:
        """A list is quoted word by word. A string reaches the device's shell as it is, and no fault quotes it."""
        line = command if isinstance(command, str) else shlex.join(command)
        with self._reporting(_shown(command)):
            reply = self._device.shell2(line, encoding=None, v2=True)
        return ShellResult(reply.returncode, reply.stdout, reply.stderr)

    def run(self, command: str | Sequence[str]) -> str:
        return self._checked(command).text

    def failure(self, command: str | Sequence[str], reply: ShellResult) -> DeviceFault:
        private = arguments_of(command) if isinstance(command, str) else []
        said = hide((reply.stderr or reply.stdout).decode(errors="replace"), [*self.secrets, *private]).strip()
        shown = hide(_shown(command), self.secrets)
        return DeviceFault(f'{self.serial}: "{shown[:80]}" exited with {reply.status}: {said[:200]}')

    def is_emulator(self) -> bool:
        asked = (self.shell(["getprop", name]).text.strip() for name in ("ro.kernel.qemu", "ro.boot.qemu"))
        return bool(EMULATOR.fullmatch(self.serial)) or "1" in asked

    def wait_for_boot(self, seconds: float) -> None:
        """Being listed only means that adbd answers."""
        deadline, announced = time.monotonic() + seconds, False
        while True:
            try:
                with self._reporting("get-features"):
                    if (
                        self.serial not in [device.serial for device in self._client.device_list()]
                        and ":" in self.serial
                    ):
                        self._client.connect(self.serial)
                    if "shell_v2" not in self._device.get_features():
                        raise InputError(f"{self.serial}: its adb gives no exit statuses. Use Android 7 or later.")
                if self.run(["getprop", "sys.boot_completed"]).strip() == "1":
                    return
                cause = "it is still booting"
            except DeviceFault as error:
                cause = str(error)
            if time.monotonic() > deadline:
                raise DeviceFault(f"{self.serial} did not boot in {seconds:g} seconds: {cause}. See: adb devices")
            if not announced:
                log.warning("Waiting up to %g seconds for %s: %s", seconds, self.serial, cause)
                announced = True
            time.sleep(POLL_SECONDS)

    def become_root(self, boot_seconds: float) -> None:
        if self.run(["whoami"]).strip() != "root":
            with suppress(DeviceFault), self._reporting("root"):  # adbd may restart before it answers
                self._device.root()
            time.sleep(POLL_SECONDS)
            self.wait_for_boot(boot_seconds)

    def screenshot(self) -> Image.Image:
        return open_png(self._checked(["screencap", "-p"]).stdout)

    def input_size(self) -> tuple[int, int]:
        """What taps are measured in, upright."""
        if not (sizes := re.findall(r"size: (\d+)x(\d+)", self.run(["wm", "size"]))):
            raise DeviceFault(f"{self.serial}: wm size gave no size")
        return int(sizes[-1][0]), int(sizes[-1][1])  # an override is listed last

    def dump(self) -> Dump:
        """uiautomator exits with 0 even after "could not get idle state" or "null root node". The file is the proof."""
        for attempt in range(DUMP_TRIES):
            time.sleep(POLL_SECONDS * bool(attempt))
            self.run(["rm", "-f", DUMP_FILE])
            said, file = self.shell(["uiautomator", "dump", DUMP_FILE]), self.shell(["cat", DUMP_FILE])
            if file.status:
                cause = (said.stderr + said.stdout)[:200].decode(errors="replace").strip() or f"status {said.status}"
                continue
            try:
                return read_dump(file.stdout)
            except NoDump as error:
                cause = str(error)
        raise NoDump(f"{self.serial}: uiautomator gave no dump in {DUMP_TRIES} tries: {cause}")

    def _checked(self, command: str | Sequence[str]) -> ShellResult:
        if (reply := self.shell(command)).status:
            raise self.failure(command, reply)
        return reply

    @contextmanager
    def _reporting(self, call: str) -> Iterator[None]:
        try:
            yield
        except (AdbError, OSError, EOFError, ValueError) as error:
            call, cause = hide(call, self.secrets), hide(str(error), self.secrets) or type(error).__name__
            raise DeviceFault(
                f'the adb server at {self.server} failed "{call[:80]}" for {self.serial}: {cause}'
            ) from None


def _shown(command: str | Sequence[str]) -> str:
    return program_of(command) if isinstance(command, str) else shlex.join(command)
