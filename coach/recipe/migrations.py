"""Reads a recipe of an earlier version as today's."""

from collections.abc import Mapping
from typing import Any

ADAPTIVE_N = "algorithm.settled"
REMOVED_KEYS = ("collection.sampler_processes", ADAPTIVE_N)


def upgrade(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Takes and gives dotted keys. A recipe that names no version is today's."""
    version, upgraded = str(settings.get("version")), dict(settings)
    if version == "1" and settings.get("algorithm.name") == "ssma":
        upgraded.setdefault("algorithm.mirror_step", 0)
    if version in ("1", "2"):
        upgraded = {key: value for key, value in upgraded.items() if not key.endswith(REMOVED_KEYS)}
    return upgraded
