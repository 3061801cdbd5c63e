"""The recipe's `data` section, and the algorithms that train on it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from coach.fields import AnyCase, Count, Paths, Phrases, Section

if TYPE_CHECKING:
    from coach.schema import Recipe


class Data(Section):
    train: Paths = Field([], max_length=1000, description="Files of demonstrations. Default: the device demonstrates.")
    test: Paths = Field([], max_length=1000, description="Files to test on. Default: a share of `data.train`.")
    test_share: float = Field(0.1, gt=0, lt=1, description="That share, of the episodes' goals.")
    images: str | None = Field(None, description="The folder of the screenshots. Default: each file's own.")
    apps: Phrases = Field([], description="Only the files' episodes of these apps or categories. Default: all.")
    episodes: Count = Field(200, description="How many the device demonstrates for training.")


class OnSteps(Section):
    trains: ClassVar = ("actor",)
    name: str
    steps: Count = Field(512, description="Demonstrated steps per iteration, or all if there are fewer.")
    group: int = Field(8, ge=2, le=1024, description="Samples per step.")
    replay: int = Field(0, ge=0, description="With `stages`: episodes that are kept from each earlier one.")
    replay_share: float = Field(0.25, gt=0, lt=1, description="Of each iteration's steps, taken from those.")


class OfflineSFT(OnSteps):
    name: Literal["offline-sft"] = Field(description="Supervised training on demonstrated steps.")


class OfflineGRPO(OnSteps):
    name: Literal["offline-grpo"] = Field(description="GRPO on single steps, rewarded for matching the demonstration.")


class CGL(OnSteps):
    name: Literal["cgl"] = Field(description="Offline GRPO, guided by the demonstration where it fails.")
    routing: bool = Field(True, description="Imitate only the steps on which no sample was right.")
    entropy_weight: bool = Field(True, description="Imitate less as the policy grows sure. Without it, lambda is 1.")
    warmup: int = Field(5, ge=0, description="Updates over which lambda rises to 1, before entropy sets it.")
    full_entropy: float = Field(0.5, ge=0, description="The token entropy from which lambda is 1.")
    entropy_slope: float = Field(20, ge=0, description="How fast its logarithm falls below that.")
    surgery: bool = Field(True, description="Take from the imitation's gradient what opposes GRPO's.")
    surgery_scope: Annotated[Literal["model", "tensor"], AnyCase] = Field(
        "model", description="Over the whole `model`, as in the paper, or in each `tensor`, as in its code."
    )


def conflicts(recipe: "Recipe") -> Iterator[tuple[tuple[str, ...], str]]:
    data, options = recipe.data, recipe.algorithm
    files = [key for key in ("train", "test", "images", "apps") if getattr(data, key)]
    if not isinstance(options, OnSteps):
        if files:
            yield (
                ("data", files[0]),
                f"{options.name} reads no data. Remove it, or use cgl, offline-sft or offline-grpo.",
            )
        return
    if files and not data.train and not recipe.stages:
        yield ("data", files[0]), f"data.{files[0]} goes with files to train on. Set data.train, or remove it."
    if recipe.curriculum.used:
        yield ("curriculum",), f"{options.name} plays no episodes, so it has no curriculum. Remove it."
    if recipe.eval.decoding != "greedy":
        yield ("eval", "decoding"), "steps are tested greedily. Remove eval.decoding."
    for key in ("device_steps", "success"):
        if getattr(recipe.budget, key) is not None:
            yield ("budget", key), f"{options.name} stops by budget.iterations alone. Set budget.{key}=null."
