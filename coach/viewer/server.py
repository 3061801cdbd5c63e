"""Serves a run to a browser on this machine."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from coach.viewer.catalog import Catalog, Gone
from coach.viewer.filters import Filters
from coach.viewer.page import render_page
from rollout.errors import InputError
from rollout.worker.server import is_loopback

HOST = "127.0.0.1"

_NUMBER = "[0-9]{1,9}"
_HEADERS = {
    "Cache-Control": "no-store",  # the next run may be served on the same port
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def serve(catalog: Catalog, filters: Filters, port: int) -> None:
    """Until Ctrl-C. The filters only choose what the page shows first."""
    first = next(catalog.select(filters))
    catalog.episode(first.iteration, first.line)  # a run that cannot be read is better reported here than on the page
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"--port {port}: {cause}. Choose another, or leave it out for a free one.") from error
    url = f"http://{HOST}:{listener.getsockname()[1]}/" + (f"#{urlencode(filters.given())}" if filters.given() else "")
    with listener, suppress(KeyboardInterrupt):
        print(f"Serving {catalog.folder} at {url}\nPress Ctrl-C to stop.", flush=True)
        web.run_app(build_app(catalog), sock=listener, print=None, access_log=None, shutdown_timeout=1)


def build_app(catalog: Catalog) -> web.Application:
    html = "".join(render_page(catalog.heading() | {"live": True}))

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def iterations(request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(lambda: [(i, catalog.stamp(i)) for i in catalog.iterations()]))

    async def rows(request: web.Request) -> web.Response:
        wanted = map(int, request.match_info["iterations"].split(","))
        return web.json_response(await asyncio.to_thread(lambda: [_listing(catalog, i) for i in wanted]))

    async def episode(request: web.Request) -> web.Response:
        iteration, line = int(request.match_info["iteration"]), int(request.match_info["line"])
        return web.json_response(await asyncio.to_thread(catalog.episode, iteration, line))

    async def screenshot(request: web.Request) -> web.Response:
        iteration, digest = int(request.match_info["iteration"]), request.match_info["digest"]
        png = await asyncio.to_thread(catalog.screenshot, iteration, digest)
        return web.Response(body=png, content_type="image/png", headers={"Cache-Control": "private, max-age=3600"})

    app = web.Application(middlewares=[_guard])
    app.router.add_get("/", page)
    app.router.add_get("/iterations", iterations)
    app.router.add_get(f"/rows/{{iterations:{_NUMBER}(?:,{_NUMBER})*}}", rows)
    app.router.add_get(f"/episodes/{{iteration:{_NUMBER}}}/{{line:{_NUMBER}}}", episode)
    app.router.add_get(f"/screens/{{iteration:{_NUMBER}}}/{{digest:[0-9a-f]+}}.png", screenshot)
    return app


def _listing(catalog: Catalog, iteration: int) -> dict[str, Any]:
    """One damaged iteration must not hide the others."""
    try:
        return {"iteration": iteration, "rows": list(map(vars, catalog.rows(iteration)))}
    except InputError as error:
        return {"iteration": iteration, "rows": [], "problem": "" if isinstance(error, Gone) else str(error)}


@web.middleware
async def _guard(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> web.StreamResponse:
    if not _names_this_machine(request):
        return web.Response(status=403, text=f"The viewer answers only at {HOST} and localhost.")
    try:
        response = await handler(request)
    except InputError as error:
        response = web.json_response({"problem": str(error)}, status=404 if isinstance(error, Gone) else 500)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _names_this_machine(request: web.Request) -> bool:
    """Another site can point its own name at this machine, but cannot change the Host that browsers send."""
    try:
        return is_loopback(request.url.host or "")
    except ValueError:
        return False
