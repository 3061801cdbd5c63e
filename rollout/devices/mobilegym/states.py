"""MobileGym's state without what the clock and chance put in it, so that two plays of an episode can be compared."""

import re
from collections.abc import Iterator
from typing import Any

from rollout.errors import DeviceFault

_MILLISECONDS = (10**12, 10**13)  # since 1970
_WORD = re.compile(r"[\w-]+")
_STAMPED = re.compile(r"[0-9]{13}")


def state_of(observation: Any) -> dict[str, Any]:
    """Upstream gives an empty state if it cannot read one."""
    if not {"os", "apps"} <= observation.state.keys():
        raise DeviceFault("MobileGym's state could not be read")
    return {key: observation.state[key] for key in ("os", "apps")}


def comparable(first: Any, later: Any) -> tuple[Any, Any]:
    """Times become 0, and the ids that are new or made from a time are numbered as they appear."""
    old = dict.fromkeys(_ids(first))
    generated = [*filter(_STAMPED.search, old), *(each for each in dict.fromkeys(_ids(later)) if each not in old)]
    numbers = {each: f"#{number}" for number, each in enumerate(generated)}

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {plain(key): plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(plain, value))
        if isinstance(value, str):
            return _WORD.sub(lambda word: numbers.get(word[0], word[0]), value)
        return 0 if isinstance(value, int | float) and _MILLISECONDS[0] <= value < _MILLISECONDS[1] else value

    return plain(first), plain(later)


def _ids(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("id"), str):
        yield value["id"]
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _ids(each)
