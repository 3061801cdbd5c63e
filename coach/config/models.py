"""The sections that describe the models and how they learn."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from coach.config.fields import AnyCase, Count, Section
from rollout.formats.steps import TOUCHES


class ModelConfig(Section):
    name: str = Field("tiny-phone", description="A built-in or Hugging Face name, a folder, a run or a recipe.")
    base_url: str | None = Field(None, description="An OpenAI-compatible endpoint that serves the model of that name.")
    args: dict[str, Any] = Field({}, description="That endpoint's options, such as `api_key_env` and `concurrency`.")
    fresh_critic: bool = Field(False, description="Start from an untrained critic, even if the model comes with one.")
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = Field(
        "auto", description="`cpu`, `cuda`, or `auto`: CUDA if there is one."
    )
    dtype: Annotated[Literal["auto", "float32", "bfloat16"], AnyCase] = Field(
        "auto", description="`float32`, `bfloat16`, or `auto`: bfloat16 on CUDA."
    )
    four_bit: bool = Field(
        False, description="Holds the frozen language weights in 4 bits. Default: as the model's adapter had them."
    )
    max_pixels: int | None = Field(None, ge=1024, description="Larger screenshots are shrunk. Default: the model's.")
    gradient_checkpointing: bool | None = Field(None, description="Trades time for memory. Default: on for CUDA.")
    micro_batch: Count = Field(16, description="Screens per forward pass.")
    micro_tokens: int | None = Field(None, ge=1, description="The most tokens per pass, padding included.")
    vision_cache_mb: int = Field(512, ge=0, description="Memory for vision features, and again for shared prompts.")
    threads: int | None = Field(None, ge=1, le=1024, description="CPU threads. Default: torch's choice.")

    def in_bfloat16(self, on_gpu: bool) -> bool:
        return self.dtype == "bfloat16" or (self.dtype == "auto" and on_gpu)

    def recomputes(self, on_gpu: bool) -> bool:
        return on_gpu if self.gradient_checkpointing is None else self.gradient_checkpointing


class RouteConfig(Section):
    name: str
    args: dict[str, Any] = Field({})


class GrounderConfig(Section):
    name: str = Field("none", description="What points for a planner: `local`, `endpoint`, a plug-in, or `none`.")
    args: dict[str, Any] = Field({}, description="Passed to it as keywords.")
    routes: dict[str, RouteConfig] = Field(
        {}, description="By verb, such as `scroll`: another grounder's `name` and `args`."
    )

    @property
    def used(self) -> bool:
        return self.name != "none"

    def served(self) -> Iterator[tuple[str, RouteConfig, list[str]]]:
        """Each grounder's key in the recipe, its settings and its verbs."""
        if self.used and (verbs := [verb for verb in TOUCHES if verb not in self.routes]):
            yield "grounder", RouteConfig(name=self.name, args=self.args), verbs
        yield from ((f"grounder.routes.{verb}", route, [verb]) for verb, route in self.routes.items())


class LearningConfig(Section):
    tuning: Annotated[Literal["lora", "full"], AnyCase] = Field("lora", description="`lora` for an adapter, or `full`.")
    rank: int = Field(16, ge=1, le=4096, description="Of a new adapter.")
    lr: float = Field(1e-4, ge=0, description="AdamW's learning rate.")
    lr_warmup: int = Field(0, ge=0, description="Updates over which it rises from zero.")
    lr_decay: Count | None = Field(None, description="Updates over which it falls to a twentieth.")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's.")
    grad_clip: float = Field(1.0, gt=0, description="The largest gradient norm.")
    batch: Count = Field(32, description="Screens per update.")
    epochs: Count = Field(1, description="Passes over each iteration's screens.")


class ActorConfig(LearningConfig):
    reply_only: bool = Field(False, description="A new adapter acts on replies alone. It is faster, and learns less.")
    clip: float = Field(0.2, gt=0, description="PPO's clip on each token's ratio. Mirror descent has none.")
    dual_clip: float = Field(3.0, gt=1, description="With that clip, the largest ratio under a negative advantage.")
    kl: float = Field(0, ge=0, description="Weight of the KL penalty against the starting policy.")
    kl_form: Annotated[Literal["k3", "k2"], AnyCase] = Field(
        "k3", description="`k3` mostly keeps old actions alive. `k2` also holds back ones that were rare."
    )
    importance_cap: float = Field(2.0, ge=1, description="In `async` or with SGLang, the largest weight of a token.")


class CriticConfig(LearningConfig):
    """Of a critic that is a network, as PPO's and the paper's are. A PRM that learns from labels takes them too."""

    reply_only: bool | None = Field(
        None, description="A new adapter acts on replies alone. Default: true, except for PPO's value of a screen."
    )
    warmup: int = Field(0, ge=0, description="Iterations in which only the critic learns.")
    value_clip: float = Field(0.5, gt=0, description="How far Q may usefully move in one iteration.")
    action_only: bool = Field(False, description="Q reads a candidate's action, without its thought.")
