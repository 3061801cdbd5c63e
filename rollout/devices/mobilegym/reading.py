"""The elements of MobileGym's page, in the screenshot's pixels."""

import asyncio
import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from rollout.devices.dom import read_elements
from rollout.elements import Box, Element

_KEYBOARD = "[data-keyboard]"  # a policy types without its forty keys


def read_page(page: Any, loop: asyncio.Runner, size: tuple[int, int]) -> list[Element]:
    scale = size[0] / page.viewport_size["width"]
    elements = read_elements(_blocking(page, loop), skip=_KEYBOARD)
    return [replace(element, box=_scaled(element.box, scale, size)) for element in elements]


def _blocking(page: Any, loop: asyncio.Runner) -> Any:
    """MobileGym drives Playwright asynchronously. This is as much of a blocking page as the reader calls."""

    def new_cdp_session(_: Any) -> Any:
        session = loop.run(page.context.new_cdp_session(page))
        return SimpleNamespace(
            send=lambda *call: loop.run(session.send(*call)), detach=lambda: loop.run(session.detach())
        )

    return SimpleNamespace(context=SimpleNamespace(new_cdp_session=new_cdp_session))


def _scaled(box: Box, scale: float, size: tuple[int, int]) -> Box:
    left, top = (math.floor(edge * scale) for edge in box[:2])
    right, bottom = (min(math.ceil((edge + 1) * scale), side) - 1 for edge, side in zip(box[2:], size, strict=True))
    return left, top, right, bottom
