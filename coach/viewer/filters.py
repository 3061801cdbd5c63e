"""Which episodes were asked for. assets/filters.js reads the same three values from the page's address."""

import re
import shlex
from dataclasses import asdict, dataclass

from rollout.errors import InputError

OUTCOMES = ("success", "failure", "faulted", "unjudged")

_RANGE = re.compile(r"([0-9]{1,9})(-([0-9]{0,9}))?")


@dataclass(frozen=True)
class Filters:
    """An empty value lets everything through."""

    task: str = ""
    outcome: str = ""
    iterations: str = ""

    def __post_init__(self) -> None:
        first, last = self._bounds()
        if first > last:
            raise InputError(f"--iterations {self.iterations}: ends before it starts. Write {last}-{first}.")

    def __str__(self) -> str:
        return " ".join(f"--{name} {shlex.quote(value)}" for name, value in self.given().items())

    def given(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def has_iteration(self, iteration: int) -> bool:
        first, last = self._bounds()
        return first <= iteration <= last

    def has_task(self, template: str) -> bool:
        return bool(re.fullmatch(".*".join(map(re.escape, (self.task or "*").split("*"))), template, re.DOTALL))

    def has_outcome(self, outcome: str) -> bool:
        return self.outcome in ("", outcome)

    def _bounds(self) -> tuple[int, float]:
        if not (match := _RANGE.fullmatch(self.iterations or "0-")):
            raise InputError(f"--iterations {self.iterations}: is not a range. Write it as 5, 3-8 or 10-.")
        last = match[3] if match[2] else match[1]
        return int(match[1]), int(last) if last else float("inf")
