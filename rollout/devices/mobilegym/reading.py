"""The elements of MobileGym's page, in the screenshot's pixels."""

import asyncio
import math
from dataclasses import replace
from typing import Any

from rollout.devices.dom import read_elements
from rollout.elements import Box, Element

_KEYBOARD = "[data-keyboard]"  # a policy types without its forty keys


def read_page(page: Any, loop: asyncio.Runner, size: tuple[int, int]) -> list[Element]:
    scale = size[0] / page.viewport_size["width"]
    elements = read_elements(page, skip=_KEYBOARD, wait=loop.run)
    return [replace(element, box=_scaled(element.box, scale, size)) for element in elements]


def _scaled(box: Box, scale: float, size: tuple[int, int]) -> Box:
    left, top = (math.floor(edge * scale) for edge in box[:2])
    right, bottom = (min(math.ceil((edge + 1) * scale), side) - 1 for edge, side in zip(box[2:], size, strict=True))
    return left, top, right, bottom
