"""Which judge grades a run's evaluations, and whether it also trained the policy. Both read a flattened recipe."""

from collections.abc import Mapping
from typing import Any


def grader_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `grader`, which unless it names a judge are those of `judge`."""
    section = "judge." if settings["grader.name"] == "same" else "grader."
    return {f"grader.{key.removeprefix(section)}": value for key, value in settings.items() if key.startswith(section)}


def self_grading_warning(settings: Mapping[str, Any]) -> str | None:
    grader = grader_settings(settings)
    trainers = [settings.get(f"{key}.args.model") for key in ("judge", "prm") if settings[f"{key}.name"] == "llm"]
    trainers += [part["args"].get("model") for part in settings["prm.parts"] if part["name"] == "llm"]
    if grader["grader.name"] != "llm" or (model := grader.get("grader.args.model")) not in trainers:
        return None
    return (
        f"The model {model} both trains and grades the policy, so success may only show that it was fooled. "
        "Set grader.name to device, or to an llm with another model."
    )
