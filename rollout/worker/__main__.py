"""python -m rollout.worker DEVICE [key=value ...]"""

import argparse
import asyncio
import logging
import math
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiohttp import web

from rollout.credentials.spotting import quotable
from rollout.devices import BUILT_IN
from rollout.errors import DeviceFault, InputError
from rollout.io.documents import Document
from rollout.worker.server import build_app, is_loopback
from rollout.worker.service import Service
from rollout.worker.wire import DEFAULT_PORT, TOKEN_VARIABLE, read_token


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_intermixed_args(argv)
    logging.basicConfig(format="%(asctime)s %(message)s")
    try:
        token = read_token()
        os.environ.pop(TOKEN_VARIABLE, None)  # AndroidWorld logs its whole environment
        if not token and not is_loopback(arguments.host):
            raise InputError(
                f"--host {arguments.host}: would let anyone on the network drive the device. "
                f"Set {TOKEN_VARIABLE} to a long random value, here and for the trainer."
            )
        asyncio.run(_serve(arguments, dict(map(_read_argument, arguments.args)), token))
    except (InputError, DeviceFault) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except (KeyboardInterrupt, asyncio.CancelledError):
        pass
    return 0


async def _serve(arguments: argparse.Namespace, args: dict[str, Any], token: str) -> None:
    name = arguments.device.lower() if arguments.device.lower() in BUILT_IN else arguments.device
    service = Service(name, args, arguments.lease, arguments.start_timeout)
    runner = web.AppRunner(build_app(service, token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    serving = asyncio.current_task()
    assert serving
    with suppress(NotImplementedError):  # on Windows
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
    try:
        try:  # listening comes first, so that a trainer waits for a device that is still booting
            await web.TCPSite(runner, arguments.host, arguments.port).start()
        except (OSError, OverflowError) as error:
            raise InputError(f"--host {arguments.host} --port {arguments.port}: {error}. Choose another.") from error
        await service.start()
        print(f"Serving {name} at http://{arguments.host}:{runner.addresses[0][1]}", flush=True)
        while service.failed_starts < arguments.exit_after:
            await asyncio.sleep(0.2)
        raise DeviceFault(f"The device failed to restart {service.failed_starts} times in a row: {service.cause}")
    finally:
        await service.close()
        await runner.cleanup()


def _read_argument(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip() or not value.strip():
        raise InputError(
            f'argument "{quotable(text)}": is not of the form key=value. Write it like serial=emulator-5554.'
        )
    document = Document(f'argument "{quotable(text):.80}"', numbered=False)
    root = document.compose(value)
    return key.strip().removeprefix("device.args.").replace("-", "_"), document.value(root, True) if root else value


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m rollout.worker", description="Serve one device to a trainer.")
    add = parser.add_argument
    add("device", nargs="?", default="phone", help=f"{', '.join(BUILT_IN)}, or path/to/file.py:Class (default: phone)")
    add("args", nargs="*", default=[], metavar="key=value", help="the device's arguments")
    add("--host", default="127.0.0.1", help=f"any but loopback needs ${TOKEN_VARIABLE} (default: %(default)s)")
    add("--port", type=int, default=DEFAULT_PORT, help="0 picks a free one (default: %(default)s)")
    seconds: dict[str, Any] = {"type": _positive, "metavar": "SECONDS"}
    add("--lease", default=20, help="how long a silent trainer keeps the device (default: %(default)s)", **seconds)
    add("--start-timeout", default=3600, help="for the device to start (default: %(default)s)", **seconds)
    add("--exit-after", type=_positive, default=math.inf, metavar="N", help="exit after N failed restarts in a row")
    return parser


if __name__ == "__main__":
    sys.exit(main())
