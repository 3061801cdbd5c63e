"""What a comparison can be asked for, on the command line or in a study."""

from pydantic import Field

from coach.config.fields import Section


class ComparisonOptions(Section):
    target: float | None = Field(
        None, gt=0, le=1, description="The validation success to reach. Default: the runs' `budget.success`."
    )
    label_steps: int = Field(0, ge=0, le=10**12, description="Device steps that the pretraining labels cost.")
    latency: float = Field(2.0, ge=0, le=1e7, description="Seconds per device step in the wall-time projection.")
    devices: int = Field(1, ge=1, le=1_000_000, description="Devices that work side by side in that projection.")
    subject: str | None = Field(None, description="The arm to set against the baselines. Default: the `ssma` arm.")


def flag_of(option: str) -> str:
    return f"--{option.replace('_', '-')}"
