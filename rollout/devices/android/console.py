"""The emulator's console, which loads snapshots. `adb emu` would report success even when it says KO."""

import socket
from io import BufferedIOBase
from pathlib import Path

from rollout.errors import DeviceFault

TOKEN_FILE = ".emulator_console_auth_token"


def ask_console(port: int, command: str, timeout: float) -> str:
    """The console listens only on its own machine's loopback."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout) as link, link.makefile("rwb") as stream:
            if "Authentication required" in _read_reply(stream, "the greeting"):
                _send(stream, f"auth {(Path.home() / TOKEN_FILE).read_text().strip()}")
                _read_reply(stream, f"the token in ~/{TOKEN_FILE}")
            _send(stream, command)
            return _read_reply(stream, f'"{command}"')
    except OSError as error:
        raise DeviceFault(f'the emulator\'s console on port {port} failed at "{command}": {error}') from error


def _send(stream: BufferedIOBase, line: str) -> None:
    stream.write(f"{line}\n".encode())
    stream.flush()


def _read_reply(stream: BufferedIOBase, what: str) -> str:
    lines: list[str] = []
    for raw in stream:
        line = raw.decode(errors="replace").strip()
        if line.startswith("KO"):
            raise DeviceFault(f"the emulator refused {what}: {line}")
        if line == "OK":
            return "\n".join(lines)
        lines.append(line)
    raise ConnectionError("it closed the connection")
