"""Decides whether a task from a task file is done."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rollout.devices.android.hiding import hide
from rollout.devices.android.link import Link
from rollout.devices.android.quoting import fill_command
from rollout.devices.android.taskfile import Check
from rollout.devices.taskfile import fill
from rollout.errors import DeviceFault
from rollout.io.documents import plain_key
from rollout.plugins import locate


@dataclass(frozen=True)
class Evidence:
    """What a check may look at. A Python check is given one."""

    _link: Link
    values: Mapping[str, str] = field(repr=False)
    answer: str

    def shell(self, command: str) -> str:
        """The output without its outer white space. {name} is filled in from `values`, and quoted."""
        return self._ask(command)[1]

    def elements(self) -> list[dict[str, str]]:
        """The attributes of each element on the screen."""
        return self._link.dump().attributes

    def _ask(self, command: str) -> tuple[bool, str]:
        """Status 1 is how grep and test say no. A higher one means that the question could not be asked."""
        reply = self._link.shell(line := fill_command(command, self.values))
        if reply.status > 1:
            raise self._link.failure(line, replace(reply, stdout=b""))  # what it read may be a password
        return reply.status == 0, reply.text.strip()


def score(check: Check, evidence: Evidence, functions: Mapping[str, Callable[[Evidence], Any]]) -> float:
    value = _run(check, evidence, functions)
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        given = "text" if isinstance(value, str) else hide(repr(value), evidence._link.secrets)[:40]
        raise DeviceFault(f"the check {check.python} gave {given}; return True, False or a number from 0 to 1")
    return float(1 - value if check.negate else value)


def _run(check: Check, evidence: Evidence, functions: Mapping[str, Callable[[Evidence], Any]]) -> Any:
    values = evidence.values
    if check.python:
        try:
            return functions[check.python](evidence)
        except Exception as error:
            cause = str(error) if isinstance(error, DeviceFault) else locate(error)
            raise DeviceFault(f"the check {check.python} failed: {hide(cause, evidence._link.secrets)}") from None
    if check.answer:
        return check.is_answered(evidence.answer, values)
    if check.ui:
        wanted = _attributes({key: fill(value, values) for key, value in check.ui.items()})
        elements = list(map(_attributes, evidence.elements()))
        if elements and (unknown := wanted.keys() - {key for element in elements for key in element}):
            raise DeviceFault(f"the ui check asks for {', '.join(sorted(unknown))}, which no element has")
        return any(wanted.items() <= element.items() for element in elements)
    succeeded, output = evidence._ask(check.shell or "")
    return check.accepts(output, values) if check.tests else succeeded


def _attributes(given: Mapping[str, str]) -> dict[str, str]:
    return {plain_key(key): v.lower() if v.lower() in ("true", "false") else v for key, v in given.items()}
