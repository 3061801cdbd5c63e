"""Serves a run to a browser on this machine."""

import asyncio
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from pydantic import BaseModel, NonNegativeInt, StrictBool

from coach.pages.serving import HOST, Gone, guarded_app, listen, name_server, read_request
from coach.viewer.catalog import Catalog
from coach.viewer.filters import Filters
from coach.viewer.page import render_page
from rollout.errors import InputError

_NUMBER = "[0-9]{1,9}"


class _Mark(BaseModel):
    name: str  # of the episode as the page has it
    step: NonNegativeInt
    right: StrictBool | None


def serve(catalog: Catalog, filters: Filters, port: int) -> None:
    """Until Ctrl-C. The filters only choose what the page shows first."""
    if catalog.iterations():  # a run that cannot be read is better reported here than on the page
        first = next(catalog.select(filters))
        catalog.episode(first.iteration, first.line)
    listener = listen(port)
    url = f"http://{HOST}:{listener.getsockname()[1]}/" + (f"#{urlencode(filters.given())}" if filters.given() else "")
    with listener, suppress(KeyboardInterrupt):
        print(f"Serving {catalog.folder} at {url}\nPress Ctrl-C to stop.", flush=True)
        web.run_app(build_app(catalog), sock=listener, print=None, access_log=None, shutdown_timeout=1)


def build_app(catalog: Catalog) -> web.Application:
    server = name_server(catalog.folder)
    html = "".join(render_page(catalog.heading() | {"server": server, "command": "coach.view"}))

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

    async def mark(request: web.Request) -> web.Response:
        iteration, line = int(request.match_info["iteration"]), int(request.match_info["line"])
        wanted = await read_request(request, _Mark)
        await asyncio.to_thread(catalog.mark, iteration, line, wanted.name, wanted.step, wanted.right)
        return web.json_response({"right": wanted.right})

    app = guarded_app(server)
    app.router.add_post(f"/marks/{{iteration:{_NUMBER}}}/{{line:{_NUMBER}}}", mark)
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
