"""A server that answers only this machine, and lets only its own page change anything."""

import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from rollout.errors import InputError
from rollout.seeds import derive_seed
from rollout.worker.server import is_loopback

HOST = "127.0.0.1"
SERVER_HEADER = "X-Coach-Server"
MAX_REQUEST = 2**17  # bytes

_HEADERS = {
    "Cache-Control": "no-store",  # the next run may be served on the same port
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

Body = TypeVar("Body", bound=BaseModel)


class Gone(InputError):
    """The run does not hold this, or no longer does."""


class BadRequest(InputError):
    pass


def listen(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"--port {port}: is not a port. Give a number up to 65535, or leave it out for a free one.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"--port {port}: {cause}. Choose another, or leave it out for a free one.") from error


def name_server(folder: Path) -> str:
    """By this a tab that was left open can tell a restart, and whether the folder is another."""
    return f"{derive_seed(str(folder.resolve())):x}.{secrets.token_hex(16)}"


def guarded_app(server: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> web.StreamResponse:
        if not _names_this_machine(request):
            return web.Response(status=403, text=f"This page answers only at {HOST} and localhost.")
        try:
            if request.method in ("GET", "HEAD") or _is_from_own_page(request, server):
                response = await handler(request)
            else:
                response = web.json_response({"problem": "Only this server's own page may do that."}, status=403)
        except (InputError, OSError) as error:
            status = 404 if isinstance(error, Gone) else 400 if isinstance(error, BadRequest) else 500
            response = web.json_response({"problem": str(error)}, status=status)
        for name, value in (_HEADERS | {SERVER_HEADER: server}).items():
            response.headers.setdefault(name, value)
        return response

    return web.Application(middlewares=[guard], client_max_size=MAX_REQUEST)


async def read_request(request: web.Request, kind: type[Body]) -> Body:
    try:
        return kind.model_validate_json(await request.read())
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadRequest(f"{'.'.join(map(str, problem['loc'])) or 'The request'}: {problem['msg']}.") from None


def _names_this_machine(request: web.Request) -> bool:
    """Another site can point its own name at this machine, but cannot change the Host that browsers send."""
    try:
        return is_loopback(request.url.host or "")
    except ValueError:
        return False


def _is_from_own_page(request: web.Request, server: str) -> bool:
    """Another site can neither forge the Origin nor read the server's name."""
    same = secrets.compare_digest(request.headers.get(SERVER_HEADER, "").encode(errors="replace"), server.encode())
    return same and request.headers.get("Origin") == f"http://{request.host}"
