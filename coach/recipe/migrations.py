"""Reads a recipe of an earlier version as today's."""

from collections.abc import Mapping
from typing import Any

from coach.config.fields import dotted

ADAPTIVE_N = "algorithm.settled"
REMOVED_KEYS = ("collection.sampler_processes", ADAPTIVE_N)
EARLIER_VERSIONS = ("1", "2")
BLOCKED_REWARD = "judge.args.rewards.blocked_complete"


def upgrade(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Takes and gives dotted keys. A recipe that names no version is today's."""
    version, upgraded = str(settings.get("version")), dict(settings)
    if version == "1" and settings.get("algorithm.name") == "ssma":
        upgraded.setdefault("algorithm.mirror_step", 0)
    if version in EARLIER_VERSIONS and settings.get("judge.name") == "llm" and BLOCKED_REWARD not in dotted(settings):
        upgraded[BLOCKED_REWARD] = 1.0  # the default that it trained with
    if version in EARLIER_VERSIONS:
        upgraded = {key: value for key, value in upgraded.items() if not key.endswith(REMOVED_KEYS)}
    return upgraded
