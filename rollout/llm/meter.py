"""Counts what judges and served models use, and holds them to a cap.

The count is the whole process's, and every request counts against the run that is open. A user's PRM may call its own
judge from its own threads, so no counter can be passed in.
"""

import math
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rollout.errors import InputError, JudgeError

_REPORTED = ("requests", "input_tokens", "output_tokens", "cost")


class Meter:
    def __init__(self, max_tokens: int | None = None, max_cost: float | None = None) -> None:
        self.max_tokens, self.max_cost = max_tokens, max_cost
        self._used, self._lock = Counter[str](), threading.Lock()

    def add(self, amounts: Mapping[str, float]) -> None:
        with self._lock:
            self._used.update(amounts)

    def add_reported(self, used: Mapping[str, float]) -> None:
        """What a device's own judge has used, in another process."""
        self.add({name: used[name] for name in _REPORTED if 0 <= used.get(name, -1) < math.inf})
        if used and "cost" not in used and self.max_cost is not None:
            raise InputError("budget.judge_cost: needs prices. Add input_price and output_price to judge_args.")

    def read(self) -> dict[str, float]:
        with self._lock:
            return dict(self._used)

    def check(self) -> None:
        if refusal := self.refusal():
            raise JudgeError(refusal)

    def refusal(self) -> str:
        """Requests that are already under way still finish, so the cap can be passed by that much."""
        used = Counter(self.read())
        tokens = used["input_tokens"] + used["output_tokens"]
        for key, cap, amount in (("tokens", self.max_tokens, tokens), ("cost", self.max_cost, used["cost"])):
            if cap is not None and amount >= cap:
                return f"the LLM requests have used {amount:g} of budget.judge_{key}={cap:g}. Raise it to go on"
        return ""


_OPEN: list[Meter] = []


@contextmanager
def metering(max_tokens: int | None = None, max_cost: float | None = None) -> Iterator[Meter]:
    """A new meter, which counts every request of the process until the block ends.

    It cannot be handed to each judge: a user's PRM may build one at import, and call it from its own threads.
    """
    _OPEN.append(meter := Meter(max_tokens, max_cost))
    try:
        yield meter
    finally:
        _OPEN.remove(meter)


def open_meter() -> Meter:
    return _OPEN[-1] if _OPEN else Meter()


def describe_usage(used: Mapping[str, float]) -> str:
    count = Counter(used)
    cost = f", costing {count['cost']:.4g}" if count["cost"] else ""
    tokens = f"{count['input_tokens']:,} input and {count['output_tokens']:,} output tokens"
    return f"{count['requests']:,} requests with {tokens}{cost}, and {count['cached']:,} answers from the cache"
