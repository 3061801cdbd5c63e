"""The rule that says whether an environment's episode succeeded, such as `info.is_success` or `return >= 1`."""

import math
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rollout.errors import InputError, ScoreFault

DEFAULT = "info.is_success"

_RULE = re.compile(r"(reward|return|terminated|info(?:\.\w+)+)(?: *([<>=]=|[<>]) *(-?[0-9]*\.?[0-9]+))?", re.IGNORECASE)
_SIGNS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le, "==": operator.eq}


@dataclass(frozen=True)
class Ending:
    """What the environment has said so far."""

    reward: float = 0.0  # of the last step
    total: float = 0.0
    terminated: bool = False
    info: Mapping[str, Any] = field(default_factory=dict)


class SuccessRule:
    def __init__(self, text: str) -> None:
        found = _RULE.fullmatch(text.strip())
        if not found or (found[1].lower() in ("reward", "return") and not found[2]):
            raise InputError(
                f"device.args.success: {text!r:.80} is no rule. "
                'Write one like "info.is_success", "info.score >= 10", "reward > 0", "return >= 1" or "terminated".'
            )
        self.name, self.sign, self.number = found[1], found[2], float(found[3] or 0)

    def score(self, ending: Ending) -> float:
        """A key of the info may give partial credit. It need not be there until the episode has terminated."""
        first, *keys = self.name.split(".")
        value: Any = getattr(ending, "total" if first.lower() == "return" else first.lower())
        for key in keys:
            if not isinstance(value, Mapping) or key not in value:
                if not ending.terminated:
                    return 0.0
                raise ScoreFault(
                    f"the environment ended without {self.name}. Give it that, or a rule such as "
                    "device.args.success='reward > 0'"
                )
            value = value[key]
        try:
            if isinstance(value, str) or not math.isfinite(number := float(value)):
                raise ValueError
        except (TypeError, ValueError):
            raise ScoreFault(f"{self.name} is {value!r:.40}. Make it true, false or a number") from None
        return float(_SIGNS[self.sign](number, self.number)) if self.sign else number
