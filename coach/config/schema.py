"""A whole recipe, and what each algorithm's section must provide."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from coach.config.cluster import ClusterConfig, SGLangConfig
from coach.config.devices import CollectionConfig, DeviceConfig, UserConfig
from coach.config.fields import Conflicts, PluginConfig, Section
from coach.config.formats import FormatConfig
from coach.config.models import ActorConfig, CriticConfig, GrounderConfig, ModelConfig
from coach.config.needs import DemonstratedSteps, Needs
from coach.config.rewards import GraderConfig, JudgeConfig, PRMConfig
from coach.config.run import AuditConfig, BudgetConfig, EvalConfig, StorageConfig
from coach.config.tasks import ContinualConfig, CurriculumConfig, DataConfig, SplitConfig, TasksConfig

RECIPE_VERSION = 5


class AlgorithmConfig(Section):
    name: str

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def form(self) -> str | None:
        """As "file:Class", if these settings call for another class than its name's."""
        return None

    def conflicts(self, recipe: "Recipe") -> Conflicts:
        """Settings that are each valid, and cannot go together."""
        return iter(())

    def warnings(self, recipe: "Recipe", max_steps: int) -> Iterator[str]:
        """About settings that may not do what was meant, on episodes of up to `max_steps`."""
        return iter(())


class Recipe(Section):
    version: int = Field(RECIPE_VERSION, ge=1, le=RECIPE_VERSION, description="Of the recipe format.")
    seed: int = Field(0, ge=0, description="Training tasks, sampling and new weights derive from it.")
    model: ModelConfig = ModelConfig.model_validate({})
    format: FormatConfig = FormatConfig.model_validate({})
    grounder: GrounderConfig = GrounderConfig.model_validate({})
    device: DeviceConfig = DeviceConfig.model_validate({})
    tasks: TasksConfig = TasksConfig.model_validate({})
    user: UserConfig = UserConfig.model_validate({})
    split: SplitConfig = SplitConfig.model_validate({})
    curriculum: CurriculumConfig = CurriculumConfig.model_validate({})
    data: DataConfig = DataConfig.model_validate({})
    collection: CollectionConfig = CollectionConfig.model_validate({})
    sglang: SGLangConfig = SGLangConfig.model_validate({})
    cluster: ClusterConfig = ClusterConfig.model_validate({})
    algorithm: AlgorithmConfig
    prm: PRMConfig = PRMConfig.model_validate({})
    judge: JudgeConfig = JudgeConfig.model_validate({})
    grader: GraderConfig = GraderConfig.model_validate({})
    actor: ActorConfig = ActorConfig.model_validate({})
    critic: CriticConfig = CriticConfig.model_validate({})
    budget: BudgetConfig = BudgetConfig.model_validate({})
    eval: EvalConfig = EvalConfig.model_validate({})
    audit: AuditConfig = AuditConfig.model_validate({})
    storage: StorageConfig = StorageConfig.model_validate({})
    continual: ContinualConfig = ContinualConfig.model_validate({})
    stages: dict[str, dict[str, Any]] = Field({}, description="By name, what each stage changes in this recipe.")

    @property
    def needs(self) -> Needs:
        return self.algorithm.needs

    @property
    def served(self) -> bool:
        """Whether the policy is behind an endpoint, and has no weights here."""
        return self.model.base_url is not None

    @property
    def on_steps(self) -> bool:
        return isinstance(self.needs.offline, DemonstratedSteps)

    @property
    def actor_may_ride(self) -> bool:
        """Whether it learns in the probes' pass, if it is reply-only and there is one rank."""
        return self.needs.actor_rides and self.actor.epochs == 1 and not self.cluster.zero

    @property
    def scorers_reply_only(self) -> bool:
        """Whether a new critic's or PRM's adapter leaves the prompt to the frozen weights, where the model allows."""
        wanted = not self.needs.values_screens if self.critic.reply_only is None else self.critic.reply_only
        return wanted and self.critic.tuning == "lora"

    @property
    def uses_learned_prm(self) -> bool:
        """Whether candidates are scored by the PRM that comes with the model."""
        return self.prm.has_learned and self.needs.online_rl

    @property
    def uses_probes(self) -> bool:
        return self.needs.probes or (self.prm.has_online and self.needs.online_rl)

    @property
    def grading(self) -> tuple[JudgeConfig, str]:
        """The judge of evaluations, and the section that describes it."""
        if self.grader.name == "same":
            return self.judge if self.version > 2 else self.judge.without_blocked_success(), "judge"
        return JudgeConfig(name=self.grader.name, args=self.grader.args), "grader"


SERVED = ("prm", "judge", "grader", "grounder", "user")  # sections that may name a chat server

# These may differ too, but the change is recorded, and runs that differ in them are no one arm.
LEARNING_RATES = tuple(f"{role}.{key}" for role in ("actor", "critic") for key in ("lr", "lr_warmup", "lr_decay"))

# What may differ when a run resumes.
RESUMABLE = (
    "version",
    "audit",
    "budget",
    "cluster",
    "sglang",
    "storage",
    "eval.every",
    "eval.tests",
    *(f"device.{key}" for key in DeviceConfig.model_fields if key not in PluginConfig.model_fields),
    *(f"prm.{key}" for key in ("timeout", "concurrency", "batch", "max_unscored")),
    *(
        f"{section}.args.{key}"
        for section in (*SERVED, "model")
        for key in ("base_url", "api_key_env", "concurrency", "timeout", "retries", "max_tokens", "cache")
    ),
    "model.base_url",
    "model.device",
    "model.gradient_checkpointing",
    "model.micro_batch",
    "model.micro_tokens",
    "model.threads",
    "model.vision_cache_mb",
)
