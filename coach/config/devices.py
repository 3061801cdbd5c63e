"""The sections that describe the devices and how episodes are played on them."""

from typing import Annotated, Literal

from pydantic import Field

from coach.config.fields import AnyCase, Count, Names, PluginConfig, Seconds, Section


class DeviceConfig(PluginConfig):
    name: str = Field(
        "phone",
        description="`phone`, `browser`, `adb`, `gymnasium`, `miniwob`, `androidworld`, `androidlab`, `mobilegym`, "
        "or a plug-in.",
    )
    addresses: Names = Field([], max_length=4096, description="One per device: a worker's URL, or an adb serial.")
    count: int | None = Field(
        None, ge=1, le=4096, description="The most that play at once. Default: every address, or 8."
    )
    isolate: bool = Field(False, description="Run each local device in a process of its own.")
    start_timeout: Seconds = Field(600, description="Seconds for a device to boot or connect.")
    reset_timeout: Seconds = Field(300, description="Seconds for a reset.")
    step_timeout: Seconds = Field(120, description="Seconds for a step.")
    judge_timeout: Seconds = Field(300, description="Seconds for the outcome.")
    retries: int = Field(2, ge=0, le=100, description="More tries for a task whose episode faulted.")
    quarantine_seconds: Seconds = Field(2, description="The first wait of a device that keeps failing.")


class UserConfig(PluginConfig):
    name: Literal["scripted", "llm"] = Field("scripted", description="Who answers questions: `scripted` or `llm`.")


class CollectionConfig(Section):
    episodes: Count = Field(32, description="Episodes per iteration.")
    temperature: float = Field(1.0, gt=0, description="For sampling, and for the log-probabilities trained on.")
    max_tokens: int = Field(12, ge=1, le=32_768, description="A longer reply is invalid.")
    mode: Annotated[Literal["lockstep", "async"], AnyCase] = Field(
        "lockstep", description="`lockstep` is deterministic. In `async`, each device runs on its own clock."
    )
    staleness: int = Field(1, ge=0, le=100, description="In `async`, iterations that collection may run ahead.")

    @property
    def lockstep(self) -> bool:
        return self.mode == "lockstep"

    @property
    def lead(self) -> int:
        return 0 if self.lockstep else self.staleness
