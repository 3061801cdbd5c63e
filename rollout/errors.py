"""The failures that users are told about without a traceback."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from rollout.hiding import hide, hide_in


class _Reported(Exception):
    """Its message goes to logs, episodes and other machines, so it holds no secret."""

    def __init__(self, *args: object) -> None:
        super().__init__(*map(hide_in, args))

    def __str__(self) -> str:
        return hide(super().__str__())


class InputError(_Reported):
    """Bad input or a missing prerequisite. The message names the place, the cause and the fix."""


class SettingError(InputError):
    """Takes the key to blame and the problem. A caller that knows the setting by another key can name that one."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class DeviceFault(_Reported):
    """The device failed. The policy is not to blame, so the episode has no outcome."""


class ModelFault(DeviceFault):
    """A judge, a grounder or the simulated user failed during an episode, which therefore has no outcome."""


class ScoreFault(DeviceFault, InputError):
    """The device scored an episode outside 0 to 1. That is a mistake in it, which no restart mends."""


class JudgeError(_Reported):
    """A PRM or judge could not give a verdict. What it was asked goes unscored: 0 would mean a bad action."""


class Problems(list[str]):
    """Gathers mistakes, so that they can all be mended in one go."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error))

    def report(self, *hints: str) -> None:
        if self:
            raise InputError("\n".join([*dict.fromkeys(self), *hints]))


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a name that is not among the choices."""
    names = sorted(choices)
    if close := get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names)}."


def describe(error: BaseException) -> str:
    return hide(f"{type(error).__name__}: {error}")


def refusal(key: Iterable[object], problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a sentence."""
    rule = problem["msg"].replace("Input should", "It should").partition(", unable to")[0]
    return f"{'.'.join(map(str, key))} is {hide(repr(problem['input'])):.60}. {rule}."
