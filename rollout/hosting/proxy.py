"""A device whose work is done somewhere else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from rollout.actions import Action
from rollout.types import Observation, Outcome, Task, Template


class Proxy(ABC):
    _stands_for: str  # what messages call the device

    def templates(self) -> Sequence[Template]:
        return self._call("templates")

    def reset(self, task: Task) -> Observation:
        return self._call("reset", task)

    def step(self, action: Action) -> Observation:
        return self._call("step", action)

    def judge(self) -> Outcome:
        return self._call("judge")

    @abstractmethod
    def abandon(self) -> None:
        """Cuts a stuck call short, from another thread."""

    @abstractmethod
    def _call(self, method: str, *arguments: object) -> Any: ...
