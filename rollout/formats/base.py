"""What a format must provide."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from rollout.actions import Action, Intent
from rollout.types import Screen, State


@dataclass(frozen=True)
class Message:
    role: str
    parts: tuple[str | Screen, ...]


@runtime_checkable
class Format(Protocol):
    def messages(self, state: State) -> tuple[Message, ...]:
        """The chat that asks for the next action."""

    def parse(self, text: str, width: int, height: int, max_pixels: int | None = None) -> Action | Intent:
        """The reply's action in device pixels, or a planner's step. Raises ValueError if there is none."""

    def write(self, thought: str, action: Action, width: int, height: int) -> str:
        """The reply that a demonstration teaches."""
