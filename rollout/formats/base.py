"""What a format must provide."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from rollout.actions import Action, Intent
from rollout.elements import needs_elements
from rollout.types import Screen, State


@dataclass(frozen=True)
class Message:
    role: str
    parts: tuple[str | Screen, ...]


@runtime_checkable
class Format(Protocol):
    """One that sets `needs_elements` gets the screen's in `parse` and `write` too, as the keyword `elements`."""

    def messages(self, state: State) -> tuple[Message, ...]:
        """The chat that asks for the next action."""

    def parse(self, text: str, width: int, height: int, max_pixels: int | None = None) -> Action | Intent:
        """The reply's action in device pixels, or a planner's step. Raises ValueError if there is none."""

    def write(self, thought: str, action: Action, width: int, height: int) -> str:
        """The reply that a demonstration teaches."""


def read_action(format: Format, text: str, state: State, max_pixels: int | None = None) -> Action | Intent:
    return format.parse(text, *state.screen.size, max_pixels, **_elements(format, state))


def write_action(format: Format, thought: str, action: Action, state: State) -> str:
    return format.write(thought, action, *state.screen.size, **_elements(format, state))


def _elements(format: Format, state: State) -> dict[str, Any]:
    return {"elements": state.elements} if needs_elements(format) else {}
