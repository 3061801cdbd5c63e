"""The sections that name the PRM and the judges, and which judge grades a run."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from coach.config.fields import Count, Paths, PluginConfig, Share

PLUGIN_SECONDS = 300


class PRMPartConfig(PluginConfig):
    weight: float = Field(1, gt=0)


class PRMConfig(PluginConfig):
    name: str = Field(
        "none",
        description="`online`, `learned` (it comes with the model), `llm`, `mix`, a plug-in or `none`. "
        "SSMA takes `online` if none is named.",
    )
    labels: Paths = Field([], max_length=100, description="Folders that `coach.label` wrote, to start `online` from.")
    parts: list[PRMPartConfig] = Field(
        [], max_length=32, description="Of a `mix`: each one's `name`, `args` and `weight`."
    )
    timeout: float | None = Field(
        None, gt=0, le=1e7, description=f"Seconds for one call. Default: {PLUGIN_SECONDS}, or no limit for `llm`."
    )
    concurrency: int | None = Field(None, ge=1, le=1024, description="Calls at once. Default: 1, or 16 if async.")
    batch: Count = Field(32, description="The most screens in one call of `score_batch`.")
    relative: bool = Field(False, description="A reward depends on the rivals, so the plug-in always gets them all.")
    max_unscored: Share = Field(0.5, description="The run stops after an iteration with a larger share not judged.")
    flip: Share = Field(0, description="Reverse this share of verdicts, to see what a worse PRM would do.")

    @property
    def members(self) -> list[PRMPartConfig]:
        return self.parts or ([] if self.name == "none" else [PRMPartConfig(name=self.name, args=self.args, weight=1)])

    def timeout_of(self, member: PRMPartConfig) -> float | None:
        """An LLM judge limits each request itself, and one call may be many requests and a long wait."""
        return self.timeout or (None if member.name.lower() == "llm" else PLUGIN_SECONDS)

    @property
    def has_learned(self) -> bool:
        return any(member.name == "learned" for member in self.members)

    @property
    def has_online(self) -> bool:
        return any(member.name == "online" for member in self.members)

    @property
    def online_share(self) -> float:
        """Of a reward."""
        online = sum(member.weight for member in self.members if member.name == "online")
        return online and online / sum(member.weight for member in self.members)


class JudgeConfig(PluginConfig):
    name: Literal["device", "llm"] = Field("device", description="What gives the outcome: `device` or `llm`.")

    def without_blocked_success(self) -> "JudgeConfig":
        """Earlier runs go on training with that default, and are not graded by it."""
        if not isinstance(rewards := self.args.get("rewards"), dict) or rewards.get("blocked_complete") != 1:
            return self
        others = {verdict: reward for verdict, reward in rewards.items() if verdict != "blocked_complete"}
        return self.model_copy(update={"args": self.args | {"rewards": others}})


class GraderConfig(PluginConfig):
    name: Literal["same", "device", "llm"] = Field("same", description="The same in evaluation. Default: as `judge`.")


def grader_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """From a flattened recipe, the keys of `grader`. Unless it names a judge, they are those of `judge`."""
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
