"""Every recipe key, with its default and its meaning."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Discriminator, Field, Tag

from coach.continual.options import Continual
from coach.fields import AnyCase, Count, Names, Numbers, Paths, Seconds, Section, Share
from coach.grounding.options import Grounder
from coach.sglang.options import SGLang
from coach.splits.options import Splitting
from coach.steps.options import CGL, Data, OfflineGRPO, OfflineSFT, OnSteps

RECIPE_VERSION = 2


class Model(Section):
    name: str = Field("tiny-phone", description="A built-in or Hugging Face name, a folder, a run or a recipe.")
    fresh_critic: bool = Field(False, description="Start from an untrained critic, even if the model comes with one.")
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = Field(
        "auto", description="`cpu`, `cuda`, or `auto`: CUDA if there is one."
    )
    dtype: Annotated[Literal["auto", "float32", "bfloat16"], AnyCase] = Field(
        "auto", description="`float32`, `bfloat16`, or `auto`: bfloat16 on CUDA."
    )
    max_pixels: int | None = Field(None, ge=1024, description="Larger screenshots are shrunk. Default: the model's.")
    gradient_checkpointing: bool | None = Field(None, description="Trades time for memory. Default: on for CUDA.")
    micro_batch: Count = Field(16, description="Screens per forward pass.")
    micro_tokens: int | None = Field(None, ge=1, description="And tokens, padding included. One screen always goes.")
    vision_cache_mb: int = Field(512, ge=0, description="Memory for vision features, and again for shared prompts.")
    reply_only: bool = Field(False, description="New adapters act on replies alone, so each prompt is read only once.")
    threads: int | None = Field(None, ge=1, le=1024, description="CPU threads. Default: torch's choice.")

    def in_bfloat16(self, on_gpu: bool) -> bool:
        return self.dtype == "bfloat16" or (self.dtype == "auto" and on_gpu)

    def recomputes(self, on_gpu: bool) -> bool:
        return on_gpu if self.gradient_checkpointing is None else self.gradient_checkpointing


class Plugin(Section):
    name: str = Field(description="A built-in name, `package.module:Class` or `path/to/file.py:Class`.")
    args: dict[str, Any] = Field({}, description="Passed to the class as keywords.")


class Format(Plugin):
    name: str = Field(
        "compact",
        description="`compact`, `elements`, `ui-tars`, `ui-tars-1.5`, `qwen2.5-vl`, `qwen3-vl`, `planner`, "
        "`compact-planner`, or a plug-in.",
    )


class Device(Plugin):
    name: str = Field(
        "phone", description="`phone`, `miniwob`, `adb`, `androidworld`, `androidlab`, `mobilegym`, or a plug-in."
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


def is_worker(address: str) -> bool:
    return "://" in address


class Member(Plugin):
    weight: float = Field(1, gt=0)


class PRM(Plugin):
    name: str = Field(
        "none", description="`none`, `learned` (the one that comes with the model), `llm`, `mix`, or a plug-in."
    )
    parts: list[Member] = Field([], max_length=32, description="Of a `mix`: each one's `name`, `args` and `weight`.")
    timeout: Seconds = Field(300, description="Seconds for one call of a plug-in.")
    concurrency: int | None = Field(None, ge=1, le=1024, description="Calls at once. Default: 1, or 16 if async.")
    batch: Count = Field(32, description="The most screens in one call of `score_batch`.")
    relative: bool = Field(False, description="A reward depends on the rivals, so the plug-in always gets them all.")
    max_unscored: Share = Field(0.5, description="The run stops after an iteration with a larger share not judged.")
    flip: Share = Field(0, description="Reverse this share of verdicts, to see what a worse PRM would do.")

    @property
    def members(self) -> list[Member]:
        return self.parts or ([] if self.name == "none" else [Member(name=self.name, args=self.args, weight=1)])

    @property
    def has_learned(self) -> bool:
        return any(member.name == "learned" for member in self.members)


class Judge(Plugin):
    name: Literal["device", "llm"] = Field("device", description="What gives the outcome: `device` or `llm`.")


class Grader(Plugin):
    name: Literal["same", "device", "llm"] = Field("same", description="The same in evaluation. Default: as `judge`.")


class SimulatedUser(Plugin):
    name: Literal["scripted", "llm"] = Field("scripted", description="Who answers questions: `scripted` or `llm`.")


class Tasks(Section):
    train: Names = Field(["train"], min_length=1, description="Templates, patterns such as `shop.*`, or splits.")
    eval: Names | None = Field(None, min_length=1, description="The same for evaluation. Default: `tasks.train`.")
    max_steps: Count | None = Field(None, description="Steps per episode. Default: each template's own.")
    train_steps: Count | None = Field(None, description="Cuts training episodes shorter, but not evaluation.")
    credit_solved: bool = Field(False, description="Train on episodes whose check already passed at the reset.")


class Curriculum(Section):
    by: Annotated[Literal["none", "budget", "success", "either"], AnyCase] = Field(
        "none", description="What leads from easy to medium to all: `budget`, `success`, `either`, or `none`."
    )
    share: float = Field(0.25, gt=0, le=1, description="Of the budget, for each level but the last.")
    success: float = Field(0.7, gt=0, le=1, description="The recent training success that ends a level.")
    sampler: Annotated[Literal["turns", "frontier"], AnyCase] = Field(
        "turns", description="Templates take `turns`, or `frontier` favours those that are sometimes solved."
    )

    @property
    def used(self) -> bool:
        return self.by != "none" or self.sampler != "turns"


class Collection(Section):
    episodes: Count = Field(32, description="Episodes per iteration.")
    temperature: float = Field(1.0, gt=0, description="For sampling, and for the log-probabilities trained on.")
    max_tokens: int = Field(12, ge=1, le=32_768, description="A longer reply is invalid.")
    mode: Annotated[Literal["lockstep", "async"], AnyCase] = Field(
        "lockstep", description="`lockstep` is deterministic. In `async`, each device runs on its own clock."
    )
    staleness: int = Field(1, ge=0, le=100, description="In `async`, iterations that collection may run ahead.")
    sampler_processes: int = Field(
        0, ge=0, le=64, description="In `async`, processes that each load the model and sample. 0 uses the trainer's."
    )

    @property
    def lockstep(self) -> bool:
        return self.mode == "lockstep"

    @property
    def lead(self) -> int:
        return 0 if self.lockstep else self.staleness

    @property
    def copies(self) -> int:
        return 0 if self.lockstep else self.sampler_processes


class Cluster(Section):
    gpus: Numbers = Field([], max_length=64, description="On each machine, one training rank runs on each of these.")
    ranks: int | None = Field(None, ge=1, le=64, description="Ranks per machine. Default: one per `gpus`, or 1.")
    machines: int = Field(1, ge=1, le=1024, description="Each runs the same command, with its own `--machine`.")
    address: str | None = Field(None, description="`HOST:PORT` on machine 0, where several machines meet.")
    zero: int = Field(0, ge=0, le=3, description="DeepSpeed's ZeRO stage. 0 sums gradients without DeepSpeed.")
    offload: Annotated[Literal["none", "optimizer", "all"], AnyCase] = Field(
        "none", description="What ZeRO keeps in main memory: `none`, `optimizer`, or `all`, which needs stage 3."
    )
    gpu_memory_gb: float | None = Field(None, gt=0, description="For `--dry-run`. Default: this machine's GPU's.")

    @property
    def local_ranks(self) -> int:
        return self.ranks or len(self.gpus) or 1


class SSMA(Section):
    name: Literal["ssma"] = Field("ssma", description="Online RL with N candidates per screen.")
    candidates: int = Field(8, ge=1, le=1024, description="Candidates per screen. The first is executed.")
    prm_weight: float = Field(1, ge=0, description="Weight of the PRM's rewards and reviews, beside Q.")
    prm_trust: bool = Field(True, description="Lower that weight while outcomes contradict the PRM.")
    residual: Share | None = Field(
        None, description="How far real returns correct the critic. Default: 1, or 0 with `resample` or no critic."
    )
    mirror_step: float = Field(
        0.7, ge=0, description="How far an advantage of 1 moves a log-probability. 0 takes PPO's clipped loss."
    )
    invalid_score: float = Field(-0.2, lt=0, description="The score of an invalid reply, from the lowest return.")
    scale_advantages: bool = Field(False, description="Divide by their root mean square over the iteration.")
    returns: Annotated[Literal["outcome", "paper"], AnyCase] = Field(
        "outcome", description="What the critic learns: `outcome` or `paper`."
    )
    gamma: Share = Field(0.99, description="Discount per step.")
    trace: Share = Field(0.5, description="Lambda of the `outcome` return: 0 is one-step, 1 the whole episode.")
    process_weight: float = Field(0.2, ge=0, description="Weight of process rewards in the `paper` return.")
    resample: bool = Field(False, description="Draw the N candidates after the episodes, as the paper does.")
    replay: int = Field(0, ge=0, description="Old episodes added to each iteration, with fresh candidates.")
    replay_window: Count = Field(10, description="How many past iterations they come from.")
    rounds: int = Field(1, ge=1, le=1000, description="Times per iteration that the actor gets fresh candidates.")
    contested_only: bool = Field(True, description="Skip screens whose candidates are all the same reply.")
    settled: float | None = Field(
        None, gt=0, le=1, description="Adaptive N: a first candidate at least this likely gets no rivals."
    )
    baseline: Annotated[Literal["screen", "batch"], AnyCase] = Field(
        "screen", description="Compare a candidate with the others on its `screen`, or with the whole `batch`."
    )
    critic: bool = Field(True, description="Without one, the PRM alone scores candidates.")
    neighbours: bool = Field(False, description="The critic also reads a like step of another episode of the task.")
    group: int = Field(1, ge=1, le=1024, description="Episodes per task. Neighbours need several.")

    @property
    def residual_weight(self) -> float:
        return float(self.critic and not self.resample) if self.residual is None else self.residual

    @property
    def trains(self) -> tuple[str, ...]:
        return ("actor", "critic") if self.critic else ("actor",)


class OneAction(Section):
    name: str
    group: int = Field(1, ge=1, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")
    scale_advantages: bool = Field(True, description="Divide by their root mean square over the iteration.")


class PPO(OneAction):
    trains: ClassVar = ("actor", "critic")
    name: Literal["ppo"] = Field(description="One action per screen, against a learnt value of the screen.")
    prm_weight: float = Field(0.5, ge=0, description="Weight of the PRM's reward, less its mean, in the advantage.")
    gamma: Share = Field(0.95, description="Discount per step.")
    trace: Share = Field(0.8, description="GAE's lambda.")


class TwoChannels(OneAction):
    trains: ClassVar = ("actor", "critic")
    neighbours: ClassVar = False
    approved: float = Field(0.2, description="The dense reward of a step that the PRM gives 1.")
    rejected: float = Field(-0.2, description="And of one that it gives 0, or that is invalid. The rest lie between.")
    dense_gamma: Share = Field(0.5, description="Discount of the dense rewards. The terminal one has none.")
    trace: Share = Field(0.8, description="GAE's lambda, in both channels.")


class DensePPO(TwoChannels):
    name: Literal["dense-ppo"] = Field(description="PPO with a dense and a terminal channel of reward.")


class GiGPPO(TwoChannels):
    neighbours: ClassVar = True
    name: Literal["gigppo"] = Field(description="Dense PPO, with a critic that reads a like step of another episode.")
    group: int = Field(4, ge=2, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")


class Grouped(OneAction):
    trains: ClassVar = ("actor",)
    group: int = Field(8, ge=2, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")
    prm_weight: float = Field(2.0, ge=0, description="Weight of the PRM's reward, less its mean, in the advantage.")


class GRPO(Grouped):
    name: Literal["grpo"] = Field(description="One action per screen, against other episodes of the same task.")


class GiGPO(Grouped):
    name: Literal["gigpo"] = Field(description="GRPO that also compares the steps taken from the very same screen.")
    gamma: Share = Field(0.95, description="Discount per step, in that comparison.")
    step_weight: float = Field(1, ge=0, description="Its weight beside the episode's.")


class Custom(Plugin):
    name: str = Field(description="Your own function, as `path/to/file.py:function` or `package.module:function`.")
    args: dict[str, Any] = Field({}, description="Passed to it as keywords.")
    candidates: int = Field(
        1, ge=1, le=1024, description="Samples per screen during collection. The first is executed."
    )
    group: int = Field(1, ge=1, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")
    critic: bool = Field(False, description="Give it a Q-critic.")

    @property
    def trains(self) -> tuple[str, ...]:
        return ("actor", "critic") if self.critic else ("actor",)


class SFT(Section):
    trains: ClassVar = ("actor",)
    name: Literal["sft"] = Field(description="Supervised training on the device's demonstrations.")
    guess: bool = Field(False, description="The demonstrator picks at random among tabs and buttons.")
    slips: Share = Field(0.1, description="Share of steps that run a random action, to show how to recover.")
    drills: int = Field(0, ge=0, description="Extra things to point at per screen.")
    caption_weight: float = Field(0, ge=0, description="Weight of the loss that teaches the vision tower to see.")
    train_vision: bool = Field(False, description="Train the vision tower too. Needs `actor.tuning: full`.")


class Labelling(Section):
    name: str
    candidates: int = Field(4, ge=1, le=1024, description="Samples labelled per screen, beside one random action.")
    labels: Count = Field(5000, description="The most labelled actions to train on per iteration.")
    held_out: float = Field(0.2, ge=0, lt=1, description="Share of episodes kept back to measure accuracy.")


class Labels(Labelling):
    trains: ClassVar = ("prm", "critic")
    name: Literal["prm"] = Field(
        description="Trains a PRM, and pretrains the critic, on the device's step labels, by `critic`'s keys."
    )


class Filtered(Labelling):
    trains: ClassVar = ("actor",)
    name: Literal["filtered"] = Field(description="Supervised training on the approved actions among those labels.")


class Collect(Section):
    trains: ClassVar = ()
    name: Literal["collect"] = Field(description="Stores episodes for labelling, and trains nothing.")
    candidates: int = Field(4, ge=1, le=1024, description="Samples stored per screen. The first is executed.")


class OfflinePRM(Section):
    name: Literal["offline-prm"] = Field(
        description="Trains a PRM, and pretrains the critic, on label sets, by `critic`'s keys."
    )
    data: Paths = Field([], max_length=100, description="Folders that `coach.label` wrote.")
    episodes: Count = Field(1024, description="Labelled episodes per iteration, or all if there are fewer.")
    balance: bool = Field(True, description="Weigh good and bad actions equally, however many there are of each.")
    calibrate: bool = Field(True, description="At the end, make rewards probabilities on the validation split.")
    critic: bool = Field(True, description="Pretrain the critic on the same labels.")
    fresh: bool = Field(False, description="Start anew, and not from a PRM and critic that come with the model.")

    @property
    def trains(self) -> tuple[str, ...]:
        return ("prm", "critic") if self.critic else ("prm",)


class Learning(Section):
    tuning: Annotated[Literal["lora", "full"], AnyCase] = Field("lora", description="`lora` for an adapter, or `full`.")
    rank: int = Field(16, ge=1, le=4096, description="Of a new adapter.")
    lr: float = Field(1e-4, ge=0, description="AdamW's learning rate.")
    lr_warmup: int = Field(0, ge=0, description="Updates over which it rises from zero.")
    lr_decay: Count | None = Field(None, description="Updates over which it falls to a twentieth.")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's.")
    grad_clip: float = Field(1.0, gt=0, description="The largest gradient norm.")
    batch: Count = Field(32, description="Screens per update.")
    epochs: Count = Field(1, description="Passes over each iteration's screens.")


class Actor(Learning):
    clip: float = Field(0.2, gt=0, description="PPO's clip on each token's ratio. Mirror descent has none.")
    dual_clip: float = Field(3.0, gt=1, description="With that clip, the largest ratio under a negative advantage.")
    kl: float = Field(0, ge=0, description="Weight of the pull towards the starting policy.")
    kl_form: Annotated[Literal["k3", "k2"], AnyCase] = Field(
        "k3", description="`k3` mostly keeps old actions alive. `k2` also holds back ones that were rare."
    )
    importance_cap: float = Field(2.0, ge=1, description="In `async` or with SGLang, the largest weight of a token.")


class Critic(Learning):
    warmup: int = Field(0, ge=0, description="Iterations in which only the critic learns.")
    value_clip: float = Field(0.5, gt=0, description="How far Q may usefully move in one iteration.")
    action_only: bool = Field(False, description="Q reads a candidate's action, without its thought.")


class Budget(Section):
    iterations: int = Field(100, ge=0, description="Training stops after this many.")
    device_steps: int | None = Field(None, ge=0, description="Or after the iteration that reaches this many.")
    success: float | None = Field(None, gt=0, le=1, description="Or after the validation that reaches this success.")
    judge_tokens: int | None = Field(
        None, ge=0, description="LLM judges send no request once they have used this many."
    )
    judge_cost: float | None = Field(None, ge=0, description="Or once their tokens have cost this much.")


class Eval(Section):
    episodes: int = Field(200, ge=0, le=100_000, description="For each validation and test. 0 turns them off.")
    every: Count = Field(10, description="Iterations between validations.")
    decoding: Annotated[Literal["greedy", "sampled"], AnyCase] = Field("greedy", description="`greedy` or `sampled`.")
    attempts: int = Field(1, ge=1, le=1024, description="Episodes of each test instance, for pass@k. Needs sampling.")
    best_of: int = Field(1, ge=1, le=1024, description="Above 1: sample this many, and execute the highest Q.")
    tests: Annotated[Literal["both", "end", "none"], AnyCase] = Field(
        "both", description="Test before and after training (`both`), only at the `end`, or `none`."
    )


class Audit(Section):
    screens: int = Field(0, ge=0, le=10_000, description="Screens to fork in each audit of the critic. 0 is no audit.")
    every: Count = Field(10, description="Iterations between audits.")
    candidates: int = Field(8, ge=2, le=1024, description="Samples per screen. Each distinct action is executed.")
    rollouts: int = Field(4, ge=1, le=1024, description="Episodes played on from each action.")


class Storage(Section):
    checkpoint_every: Count = Field(1, description="Iterations between checkpoints.")
    keep_checkpoints: Count = Field(2, description="The latest to keep, beside the best by validation.")
    episodes_gb: float = Field(20, ge=0, description="Older episodes are deleted to stay within it.")


def algorithm_kind(section: Any) -> str | None:
    """Its name or, for the user's own, CUSTOM. The section may be a dict or a model."""
    name = section.get("name") if isinstance(section, dict) else getattr(section, "name", None)
    return None if name is None else CUSTOM if ":" in str(name) else str(name)


CUSTOM = "FILE.py:FUNCTION"
Online = SSMA | PPO | DensePPO | GiGPPO | GRPO | GiGPO | Custom
AnyAlgorithm = (
    Annotated[SSMA, Tag("ssma")]
    | Annotated[PPO, Tag("ppo")]
    | Annotated[GRPO, Tag("grpo")]
    | Annotated[DensePPO, Tag("dense-ppo")]
    | Annotated[GiGPPO, Tag("gigppo")]
    | Annotated[GiGPO, Tag("gigpo")]
    | Annotated[SFT, Tag("sft")]
    | Annotated[Labels, Tag("prm")]
    | Annotated[Filtered, Tag("filtered")]
    | Annotated[Collect, Tag("collect")]
    | Annotated[OfflinePRM, Tag("offline-prm")]
    | Annotated[CGL, Tag("cgl")]
    | Annotated[OfflineGRPO, Tag("offline-grpo")]
    | Annotated[OfflineSFT, Tag("offline-sft")]
    | Annotated[Custom, Tag(CUSTOM)]
)
ALGORITHM_SECTIONS: dict[str, type[Section]] = {tag.tag: kind for kind, tag in map(get_args, get_args(AnyAlgorithm))}


class Recipe(Section):
    version: int = Field(RECIPE_VERSION, ge=1, le=RECIPE_VERSION, description="Of the recipe format.")
    seed: int = Field(0, ge=0, description="Training tasks, sampling and new weights derive from it.")
    model: Model = Model.model_validate({})
    format: Format = Format.model_validate({})
    grounder: Grounder = Grounder.model_validate({})
    device: Device = Device.model_validate({})
    tasks: Tasks = Tasks.model_validate({})
    user: SimulatedUser = SimulatedUser.model_validate({})
    split: Splitting = Splitting.model_validate({})
    curriculum: Curriculum = Curriculum.model_validate({})
    data: Data = Data.model_validate({})
    collection: Collection = Collection.model_validate({})
    sglang: SGLang = SGLang.model_validate({})
    cluster: Cluster = Cluster.model_validate({})
    algorithm: Annotated[AnyAlgorithm, Discriminator(algorithm_kind)] = SSMA.model_validate({})
    prm: PRM = PRM.model_validate({})
    judge: Judge = Judge.model_validate({})
    grader: Grader = Grader.model_validate({})
    actor: Actor = Actor.model_validate({})
    critic: Critic = Critic.model_validate({})
    budget: Budget = Budget.model_validate({})
    eval: Eval = Eval.model_validate({})
    audit: Audit = Audit.model_validate({})
    storage: Storage = Storage.model_validate({})
    continual: Continual = Continual.model_validate({})
    stages: dict[str, dict[str, Any]] = Field({}, description="By name, what each stage changes in this recipe.")

    @property
    def on_steps(self) -> bool:
        return isinstance(self.algorithm, OnSteps)

    @property
    def is_rl(self) -> bool:
        return isinstance(self.algorithm, Online)

    @property
    def has_q(self) -> bool:
        return isinstance(self.algorithm, SSMA) and self.algorithm.critic

    @property
    def replay_window(self) -> int:
        """How many past iterations have to stay on disk."""
        return self.algorithm.replay_window if isinstance(self.algorithm, SSMA) and self.algorithm.replay else 0

    @property
    def mirror_step(self) -> float:
        """Mirror descent shares a screen's probability out among its candidates, so it needs rivals there."""
        own = self.algorithm
        return own.mirror_step if isinstance(own, SSMA) and own.candidates > 1 and own.baseline == "screen" else 0

    @property
    def has_neighbours(self) -> bool:
        return isinstance(self.algorithm, SSMA | TwoChannels) and self.algorithm.neighbours

    @property
    def uses_learned_prm(self) -> bool:
        """Whether candidates are scored by the PRM that comes with the model."""
        return self.prm.has_learned and self.is_rl

    @property
    def grading(self) -> tuple[Judge, str]:
        """The judge of evaluations, and the section that describes it."""
        if self.grader.name == "same":
            return self.judge, "judge"
        return Judge(name=self.grader.name, args=self.grader.args), "grader"


def implied_by_version(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a recipe of an earlier version meant, by keys that it could not have. Keys are dotted."""
    old_ssma = settings.get("version") in (1, "1") and settings.get("algorithm.name") == "ssma"
    return {"algorithm.mirror_step": 0} if old_ssma and "algorithm.mirror_step" not in settings else {}


SERVED = ("prm", "judge", "grader", "grounder", "user")  # sections that may name a chat server

# What may differ when a run resumes.
RESUMABLE = (
    "version",
    "audit",
    "budget",
    "cluster",
    "sglang",
    "storage",
    "collection.sampler_processes",
    "eval.every",
    "eval.tests",
    *(f"device.{key}" for key in Device.model_fields if key not in Plugin.model_fields),
    *(f"prm.{key}" for key in ("timeout", "concurrency", "batch", "max_unscored")),
    *(
        f"{section}.args.{key}"
        for section in SERVED
        for key in ("base_url", "api_key_env", "concurrency", "timeout", "retries", "max_tokens", "cache")
    ),
    "model.device",
    "model.gradient_checkpointing",
    "model.micro_batch",
    "model.micro_tokens",
    "model.threads",
    "model.vision_cache_mb",
)
