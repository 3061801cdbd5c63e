"""The recorder's page, and what it may ask for."""

import asyncio
import socket
from typing import Any

from aiohttp import web
from pydantic import BaseModel, Field

from coach.pages.rendering import render
from coach.pages.serving import BadRequest, Gone, guarded_app, name_server, read_request
from coach.recording.recorder import Recorder
from rollout.actions import MAX_TEXT, Action, Intent, action_from_json, typed_text
from rollout.devices.base import MAX_INSTRUCTION


class _Start(BaseModel):
    template: str
    instruction: str = Field("", max_length=MAX_INSTRUCTION)


class _Move(BaseModel):
    number: int
    action: dict[str, Any] | None  # None leaves it to the policy


async def serve(recorder: Recorder, listener: socket.socket) -> None:
    """Until it is cancelled."""
    runner = web.AppRunner(build_app(recorder), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def build_app(recorder: Recorder) -> web.Application:
    server, folder = name_server(recorder.out.folder), str(recorder.out.folder)
    html = "".join(render(__package__, ["app.js"], {"server": server, "command": "coach.record", "folder": folder}))

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def state(request: web.Request) -> web.Response:
        return web.json_response(recorder.describe())

    async def screenshot(request: web.Request) -> web.Response:
        if not (shown := recorder.state) or shown.screen.digest != request.match_info["digest"]:
            raise Gone("That screen is no longer on show.")
        return web.Response(body=await asyncio.to_thread(shown.screen.png), content_type="image/png")

    async def start(request: web.Request) -> web.Response:
        wanted = await read_request(request, _Start)
        await recorder.start(wanted.template, wanted.instruction.strip())
        return await state(request)

    async def act(request: web.Request) -> web.Response:
        move = await read_request(request, _Move)
        await recorder.act(move.number, None if move.action is None else _read_action(move.action))
        return await state(request)

    async def discard(request: web.Request) -> web.Response:
        await recorder.discard()
        return await state(request)

    app = guarded_app(server)
    app.add_routes([web.get("/", page), web.get("/state", state), web.get("/screens/{digest}.png", screenshot)])
    app.add_routes([web.post("/start", start), web.post("/act", act), web.post("/discard", discard)])
    return app


def _read_action(record: dict[str, Any]) -> Action:
    try:
        action = action_from_json(record)
    except (ValueError, LookupError, TypeError):
        action = None
    if action is None or isinstance(action, Intent):
        raise BadRequest("That is no action.")
    if len(typed_text(action)) > MAX_TEXT:
        raise BadRequest(f"The text is past the limit of {MAX_TEXT:,} characters. Type it in parts.")
    return action
