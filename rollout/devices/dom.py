"""A web page's elements, as a screen reader would get them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollout.elements import Element, elements_from_json
from rollout.errors import DeviceFault

_READ = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


def read_elements(page: Any, skip: str = "", wait: Callable[[Any], Any] = lambda result: result) -> list[Element]:
    """Of a Playwright page in Chromium, in the viewport's CSS pixels. `skip` selects parts to leave out.

    For an asynchronous page, `wait` runs each call to its end.
    """
    session = wait(page.context.new_cdp_session(page))
    try:  # only the console's own functions can tell which elements listen for a click
        call = f"({_READ})({json.dumps(skip)}, getEventListeners)"
        reply = wait(
            session.send("Runtime.evaluate", {"expression": call, "includeCommandLineAPI": True, "returnByValue": True})
        )
    finally:
        wait(session.detach())
    if "exceptionDetails" in reply:
        raise DeviceFault(f"the page's elements could not be read: {reply['result'].get('description')!s:.200}")
    return list(elements_from_json(reply["result"]["value"]))
