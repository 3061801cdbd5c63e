"""Settings as dotted keys, such as actor.lr."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

KeyPath = tuple[str, ...]
Conflicts = Iterator[tuple[KeyPath, str]]  # each with the key to blame


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def under(key: str, prefixes: Sequence[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)
