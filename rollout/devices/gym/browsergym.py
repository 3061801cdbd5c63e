"""Gives a BrowserGym environment the observations, actions and success of any other."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

from PIL import Image

from rollout.actions import Action, Finish
from rollout.devices.dom import read_elements
from rollout.devices.performing import perform

PREFIX = "browsergym/"
# Its own observations take seconds, and its screenshots are not in the page's pixels.
OPTIONS = {"use_raw_page_output": True}


class BrowserGym:
    """Actions go straight to the page, since BrowserGym would turn them into Python and run that."""

    def __init__(self, env: Any) -> None:
        self.env, self.shows_elements = env, False

    def reset(self, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._observe(self.env.reset(seed=seed)[0]), {}

    def step(self, action: Action) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        own = self.env.unwrapped
        if isinstance(action, Finish) and action.answer:  # `add_message` would paste it into a script
            own.chat.messages.append({"role": "assistant", "timestamp": 0.0, "message": action.answer})
        refused = perform(own.page, action)
        seen, reward, terminated, truncated, _ = self.env.step("noop(0)")
        return self._observe(seen) | {"refused": refused}, reward, terminated, truncated, {"is_success": reward}

    def close(self) -> None:
        self.env.close()

    def _observe(self, seen: Mapping[str, Any]) -> dict[str, Any]:
        page = seen["page"]
        return {
            "screenshot": Image.open(BytesIO(page.screenshot(scale="css"))),
            "instruction": seen["goal"],
            "elements": read_elements(page) if self.shows_elements else None,
        }
