"""A simulated adb daemon and emulator console, for a real adb server to talk to."""

import os
import re
import socket
import socketserver
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import yaml

from rollout import Back, Finish, Home, LongPress, Swipe, Tap, Task, Type
from rollout.devices.phone import Phone
from stand_ins.android import Android

HEADER = struct.Struct("<4s5I")
PAYLOAD = 64 * 1024  # small, so that a screenshot takes several messages
JUDGE = "import shlex\ndef judge(evidence): return float(evidence.shell('phone judge ' + shlex.quote(evidence.answer)))"


class PhoneBehindAdb(Android):
    """The built-in phone. `phone reset TEMPLATE SEED` starts a task, and `phone judge ANSWER` scores it."""

    def __init__(self, width=96, height=224, **options):
        super().__init__((width, height))
        self.phone = Phone(width, height, **options)

    def run(self, words):
        match words:
            case ["phone", "reset", template, seed]:
                self.phone.reset(Task(template, int(seed)))
            case ["phone", "judge", answer]:
                twin = self.phone.clone()
                twin.step(Finish(answer))
                return f"{twin.judge().score}\n"
            case _:
                return super().run(words)

    def tap(self, x, y):
        self.phone.step(Tap(x, y))

    def swipe(self, x, y, x2, y2):
        self.phone.step(LongPress(x, y) if (x, y) == (x2, y2) else Swipe(x, y, x2, y2))

    def type(self, text):
        self.phone.step(Type(text))

    def press(self, key):
        if key in ("HOME", "BACK"):
            self.phone.step(Home() if key == "HOME" else Back())

    def screenshot(self):
        return self.phone.observe().screenshot


def write_phone_tasks(folder, tasks):
    """These tasks of the built-in phone as a task file, in which each one's seed picks its own case."""
    limits, entries = {template.name: template.max_steps for template in Phone().templates()}, []
    for template in dict.fromkeys(task.template for task in tasks):
        seeds = [task.seed for task in tasks if task.template == template]
        size = next(size for size in count(len(seeds)) if len({seed % size for seed in seeds}) == len(seeds))
        placed = {seed % size: seed for seed in seeds}
        numbers = [placed.get(place, seeds[0]) for place in range(size)]
        entry = {"name": template, "instruction": "{goal}", "max_steps": limits[template]}
        entry["cases"] = [{"number": n, "goal": Phone().reset(Task(template, n)).instruction} for n in numbers]
        entries.append(entry | {"setup": f"phone reset {template} {{number}}", "check": {"python": "judge.py:judge"}})
    (folder / "judge.py").write_text(JUDGE)
    (folder / "phone-tasks.yaml").write_text(yaml.safe_dump({"tasks": entries}))
    return folder / "phone-tasks.yaml"


def _packets(status, stdout, stderr=b""):
    parts = ((2, stderr), (1, stdout), (3, bytes([status])))
    return b"".join(struct.pack("<BI", kind, len(data)) + data for kind, data in parts if data)


class _Server(socketserver.StreamRequestHandler):
    """In place of the adb server itself, which cannot be made to list any serial or state that we like."""

    disable_nagle_algorithm = True

    def handle(self):
        phones, chosen = self.server.android, None
        while length := self.rfile.read(4):
            asked = self.rfile.read(int(length, 16)).decode()
            if asked == "host:version":
                return self.answer("0029")
            if asked == "host:devices":
                return self.answer("".join(f"{serial}\t{phone.state}\n" for serial, phone in phones.items()))
            if asked.startswith("shell,v2:"):
                return self.wfile.write(b"OKAY" + _packets(*chosen.shell(asked.partition(":")[2])))
            serial = asked.removeprefix("host:tport:serial:").removeprefix("host-serial:").removesuffix(":features")
            if (chosen := phones.get(serial)) is None or chosen.state != "device":
                return self.answer(f"device {chosen.state if chosen else 'not found'}", b"FAIL")
            if asked.endswith(":features"):
                return self.answer("shell_v2,cmd")
            self.wfile.write(b"OKAY" + bytes(8))

    def answer(self, text, status=b"OKAY"):
        self.wfile.write(status + b"%04x" % len(text.encode()) + text.encode())


class _Daemon(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        unsent, apks = {}, {}  # by stream, whose id on our side is the server's own
        features = getattr(self.server.android, "features", "shell_v2")
        with suppress(OSError):
            while len(header := self.rfile.read(HEADER.size)) == HEADER.size:
                command, stream, _, length, _, _ = HEADER.unpack(header)
                payload = self.rfile.read(length)
                if command == b"CNXN":
                    self.send(
                        b"CNXN", 0x01000001, PAYLOAD, f"device::ro.product.model=sim;features={features}".encode()
                    )
                elif command == b"OPEN" and payload.startswith(b"exec:cmd package"):  # `adb install`
                    self.send(b"OKAY", stream, stream)
                    apks[stream] = int(re.search(rb"-S'? '?(\d+)", payload)[1]), bytearray()
                elif command == b"WRTE" and stream in apks:
                    self.send(b"OKAY", stream, stream)
                    apks[stream][1].extend(payload)
                    if len(apks[stream][1]) == apks[stream][0]:
                        self.server.android.install(apks.pop(stream)[1])
                        self.send(b"WRTE", stream, stream, b"Success\n")
                        unsent[stream] = b""
                elif command == b"OPEN" and not payload.startswith(b"shell,v2"):
                    self.send(b"CLSE", 0, stream)
                elif command == b"OPEN":
                    self.send(b"OKAY", stream, stream)
                    if reply := self.server.android.shell(payload.rstrip(b"\0").decode().partition(":")[2]):
                        unsent[stream] = _packets(*reply)
                elif command == b"CLSE":
                    unsent.pop(stream, None)
                if command in (b"OPEN", b"OKAY") and stream in unsent:
                    chunk, unsent[stream] = unsent[stream][:PAYLOAD], unsent[stream][PAYLOAD:]
                    self.send(b"WRTE" if chunk else b"CLSE", stream, stream, chunk)

    def send(self, command, first, second, payload=b""):
        magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
        self.wfile.write(HEADER.pack(command, first, second, len(payload), sum(payload), magic) + payload)


class _Console(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"Android Console: Authentication required\r\nOK\r\n")
        admitted = False
        for line in self.rfile:
            match line.decode().split():
                case ["auth", token]:
                    worked = admitted = token == "secret"
                case ["avd", "snapshot", "load", name] if admitted and name != "missing":
                    self.server.android.__init__(self.server.android.size)
                    worked = True
                case words:
                    worked = admitted and words[0] == "geo"
            self.wfile.write(b"OK\r\n" if worked else b"KO: no\r\n")


@contextmanager
def _listening(handler, android):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.android, server.daemon_threads = android, True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def daemon(android):
    """Yields the device's serial. A shell that returns None never answers."""
    with _listening(_Daemon, android) as port:
        yield f"127.0.0.1:{port}"


@contextmanager
def listing(phones):
    """Yields the address of a simulated adb server, which has these phones by their serials."""
    with _listening(_Server, phones) as port:
        yield f"127.0.0.1:{port}"


def console(android):
    """Yields the port. Its token is "secret", and loading a snapshot starts `android` afresh."""
    return _listening(_Console, android)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def adb_server(home):
    """The real adb server, blind to emulators, USB and the network. Yields its address."""
    port = free_port()
    blind = os.environ | {"ADB_EMU": "0", "ADB_MDNS": "0", "ADB_USB": "0", "HOME": str(home)}
    with subprocess.Popen(
        ["adb", "-P", str(port), "server", "nodaemon"], env=blind, stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()
