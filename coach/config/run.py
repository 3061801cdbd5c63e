"""The sections that say how long a run trains, how it is measured and what it keeps."""

from typing import Annotated, Literal

from pydantic import Field

from coach.config.fields import AnyCase, Count, Section


class BudgetConfig(Section):
    iterations: int = Field(100, ge=0, description="Training stops after this many.")
    device_steps: int | None = Field(None, ge=0, description="Or after the iteration that reaches this many.")
    hours: float | None = Field(
        None, gt=0, description="Or this many hours, over all resumes and with evaluation. The final test comes after."
    )
    success: float | None = Field(None, gt=0, le=1, description="Or after the validation that reaches this success.")
    stalled: int = Field(8, ge=0, description="Or after this many iterations in a row with no gradient. 0 is never.")
    judge_tokens: int | None = Field(
        None, ge=0, description="Judges and served models send no request once they have used this many."
    )
    judge_cost: float | None = Field(None, ge=0, description="Or once their tokens have cost this much.")

    @property
    def judge_caps(self) -> tuple[int | None, float | None]:
        return self.judge_tokens, self.judge_cost

    def share_of_time(self, seconds: float) -> float:
        return seconds / (3600 * self.hours) if self.hours else 0


class EvalConfig(Section):
    episodes: int = Field(200, ge=0, le=100_000, description="For each validation and test. 0 turns them off.")
    every: Count = Field(10, description="Iterations between validations.")
    decoding: Annotated[Literal["greedy", "sampled"], AnyCase] = Field("greedy", description="`greedy` or `sampled`.")
    attempts: int = Field(1, ge=1, le=1024, description="Episodes of each test instance, for pass@k and flaky tasks.")
    best_of: int = Field(1, ge=1, le=1024, description="Above 1: sample this many, and execute the highest Q.")
    tests: Annotated[Literal["both", "end", "none"], AnyCase] = Field(
        "both", description="Test the starting and the final policy (`both`), only the `end`, or `none`."
    )


class AuditConfig(Section):
    screens: int = Field(0, ge=0, le=10_000, description="Screens to fork in each audit of the critic. 0 is no audit.")
    every: Count = Field(10, description="Iterations between audits.")
    candidates: int = Field(8, ge=2, le=1024, description="Samples per screen. Each distinct action is executed.")
    rollouts: int = Field(4, ge=1, le=1024, description="Episodes played on from each action.")


class StorageConfig(Section):
    checkpoint_every: Count = Field(1, description="Iterations between checkpoints.")
    keep_checkpoints: Count = Field(2, description="The latest to keep, beside the best by validation.")
    wandb: str | None = Field(None, description="A Weights & Biases `PROJECT` or `TEAM/PROJECT` to send metrics to.")
    episodes_gb: float = Field(
        20, ge=0, description="Older training episodes are deleted to stay within it. `collect` stops instead."
    )
