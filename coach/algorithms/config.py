"""Each algorithm's keys, and what it needs. Recipes are checked before torch is imported, so these stand apart."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from coach.config.fields import AnyCase, Conflicts, Count, Paths, Share
from coach.config.needs import DemonstratedSteps, LabelledEpisodes, Needs, QRanking
from coach.config.schema import AlgorithmConfig, Recipe
from prm.judges import best_failure
from prm.monitor import stalling_risk

IMITATED = 0.5  # shown steps for each new one, in online RL
REHEARSED = 2  # kept steps for each new one. With 0.5, SmolLM2 lost whole templates as it adapted


class SSMAConfig(AlgorithmConfig):
    candidates: int = Field(8, ge=1, le=1024, description="Candidates per screen. The first is executed.")
    prm_weight: float = Field(1, ge=0, description="Weight of the PRM's rewards and reviews, beside Q.")
    prm_trust: bool = Field(True, description="Lower that weight while outcomes contradict the PRM.")
    mirror_step: float = Field(
        0.7, ge=0, description="How far an advantage of 1 moves a log-probability. 0 takes PPO's clipped loss."
    )
    invalid_score: float = Field(-0.2, lt=0, description="An invalid reply scores this plus the lowest return.")
    scale_advantages: bool = Field(False, description="Divide by their root mean square over the iteration.")
    returns: Annotated[Literal["outcome", "paper"], AnyCase] = Field(
        "outcome", description="The critic: a probe that learns the `outcome`, or the `paper`'s network."
    )
    gamma: Share = Field(0.99, description="Discount per step.")
    process_weight: float = Field(0.2, ge=0, description="Weight of process rewards in the `paper` return.")
    resample: bool = Field(False, description="Draw the N candidates after the episodes, as the paper does.")
    replay: int | None = Field(
        None, ge=0, description="Old episodes that get fresh candidates, at full trust. Default: as many as are new."
    )
    replay_window: Count = Field(10, description="How many past iterations they come from.")
    rounds: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="Times per iteration that the actor gets candidates, at full trust. Default: 2.",
    )
    contested_only: bool = Field(True, description="Skip screens whose candidates are all the same reply.")
    baseline: Annotated[Literal["screen", "batch"], AnyCase] = Field(
        "screen", description="Compare a candidate with the others on its `screen`, or with the whole `batch`."
    )
    critic: bool = Field(True, description="Without one, only the PRM scores the candidates that did not run.")
    group: int = Field(1, ge=1, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")

    @property
    def form(self) -> str | None:
        return "paper:PaperSSMA" if self.returns == "paper" else None

    @property
    def most_rounds(self) -> int:
        """The paper's form earns no trust, so it has neither rounds nor replay unless they are asked for."""
        return self.rounds or (1 if self.form else 2)

    def most_replayed(self, new: int) -> int:
        return (0 if self.form else new) if self.replay is None else self.replay

    @property
    def mirror(self) -> float:
        """The step in force. Mirror descent shares a screen's probability among its candidates, so it needs rivals."""
        return self.mirror_step if self.candidates > 1 and self.baseline == "screen" else 0

    @property
    def needs(self) -> Needs:
        paper = self.returns == "paper"
        return Needs(
            ("actor", "critic") if self.critic and paper else ("actor",),
            online_rl=True,
            probes=not paper,
            since=1 if paper and self.resample else 2,
            candidates=self.candidates,
            group=self.group,
            replay_window=self.replay_window if self.most_replayed(1) else 0,
            prm_scores=self.prm_weight > 0 or paper,
            prm_reviews=self.prm_weight > 0,
            ranking=QRanking(self.gamma, self.prm_weight, self.invalid_score, paper) if self.critic else None,
            actor_rides=not paper and self.baseline == "screen" and not self.scale_advantages,
        )

    def conflicts(self, recipe: Recipe) -> Conflicts:
        if not self.critic and (self.form or self.resample) and (recipe.prm.name == "none" or not self.prm_weight):
            yield ("algorithm", "critic"), "nothing would score candidates. Set prm.name and algorithm.prm_weight."

    def warnings(self, recipe: Recipe, max_steps: int) -> Iterator[str]:
        if self.mirror and recipe.actor.model_dump(include={"clip", "dual_clip"}, exclude_defaults=True):
            yield "mirror descent ignores actor.clip and dual_clip. They need algorithm.mirror_step=0."
        if not self.form and (keys := list(recipe.critic.model_dump(exclude_defaults=True))):
            yield f"critic.{keys[0]} does nothing here, since SSMA's critic is a probe with no settings. Remove it."
        process_rewards = self.critic and self.returns == "paper" and recipe.prm.name != "none"
        if process_rewards and (risk := stalling_risk(0, self.process_weight, self.gamma, max_steps)):
            yield f"{risk} Lower algorithm.process_weight, or set algorithm.returns=outcome."


class SSSAConfig(AlgorithmConfig):
    group: int = Field(1, ge=1, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")
    scale_advantages: bool = Field(True, description="Divide by their root mean square over the iteration.")
    reuse: int = Field(0, ge=0, description="Past iterations whose episodes are learnt from again, with weights.")

    @property
    def needs(self) -> Needs:
        return Needs(online_rl=True, group=self.group, replay_window=self.reuse, old_actions=self.reuse > 0)


class PPOConfig(SSSAConfig):
    prm_weight: float = Field(0.5, ge=0, description="Weight of the PRM's reward, less its mean, in the advantage.")
    gamma: Share = Field(0.95, description="Discount per step.")
    trace: Share = Field(0.8, description="GAE's lambda.")

    @property
    def needs(self) -> Needs:
        prm = self.prm_weight > 0
        return replace(super().needs, trains=("actor", "critic"), prm_scores=prm, prm_reviews=prm, values_screens=True)


class GRPOConfig(SSSAConfig):
    group: int = Field(8, ge=2, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")
    prm_weight: float = Field(2.0, ge=0, description="Weight of the PRM's reward, less its mean, in the advantage.")

    @property
    def needs(self) -> Needs:
        return replace(super().needs, prm_scores=self.prm_weight > 0, prm_reviews=self.prm_weight > 0)


class GiGPOConfig(GRPOConfig):
    gamma: Share = Field(0.95, description="Discount per step, in that comparison.")
    step_weight: float = Field(1, ge=0, description="Its weight beside the episode's.")


class DensePPOConfig(SSSAConfig):
    approved: float = Field(0.2, description="The dense reward of a step that the PRM gives 1.")
    rejected: float = Field(-0.2, description="And of one that it gives 0, or that is invalid. The rest lie between.")
    dense_gamma: Share = Field(0.5, description="Discount of the dense rewards. The terminal one has none.")
    trace: Share = Field(0.8, description="GAE's lambda, in both channels.")

    @property
    def needs(self) -> Needs:
        return replace(
            super().needs,
            trains=("actor", "critic"),
            prm_scores=True,
            prm_reviews=True,
            prm_in_warmup=True,
            values_screens=True,
        )

    def conflicts(self, recipe: Recipe) -> Conflicts:
        if recipe.prm.name == "none":
            yield ("algorithm", "name"), "the dense rewards come from a PRM. Set prm.name, or use algorithm.name=ppo."
        if self.approved < self.rejected:
            yield ("algorithm",), "a rejected step would earn more than an approved one. Raise algorithm.approved."

    def warnings(self, recipe: Recipe, max_steps: int) -> Iterator[str]:
        failure = best_failure(recipe.judge.args) if recipe.judge.name == "llm" else 0
        if risk := stalling_risk(self.rejected, self.approved, self.dense_gamma, max_steps, failure):
            yield f"{risk} Bring algorithm.approved and algorithm.rejected closer to 0, or lower algorithm.dense_gamma."


class GiGPPOConfig(DensePPOConfig):
    group: int = Field(4, ge=2, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")

    @property
    def needs(self) -> Needs:
        return replace(super().needs, neighbours=True)


class CustomConfig(AlgorithmConfig):
    args: dict[str, Any] = Field({}, description="Passed to it as keywords.")
    candidates: int = Field(
        1, ge=1, le=1024, description="Samples per screen during collection. The first is executed."
    )
    group: int = Field(1, ge=1, le=1024, description="Episodes per task. An iteration rounds up to whole groups.")
    critic: bool = Field(False, description="Give it a Q-critic.")

    @property
    def needs(self) -> Needs:
        roles, n = ("actor", "critic") if self.critic else ("actor",), self.candidates
        return Needs(roles, online_rl=True, candidates=n, group=self.group, prm_scores=True, prm_reviews=True)


class SFTConfig(AlgorithmConfig):
    guess: bool = Field(False, description="The demonstrator picks at random among tabs and buttons.")
    slips: Share = Field(0.1, description="Share of steps that run a random action, to show how to recover.")
    drills: int = Field(0, ge=0, description="Extra things to point at per screen.")
    caption_weight: float = Field(0, ge=0, description="Weight of the loss that teaches the vision tower to see.")
    train_vision: bool = Field(False, description="Train the vision tower too. Needs `actor.tuning: full`.")

    @property
    def needs(self) -> Needs:
        return Needs(teacher="demonstrations", guesses=self.guess, sglang=False, trains_vision=self.train_vision)

    def conflicts(self, recipe: Recipe) -> Conflicts:
        if self.train_vision and recipe.actor.tuning != "full":
            yield ("algorithm", "train_vision"), "an adapter cannot hold the vision tower. Set actor.tuning=full."
        if self.caption_weight and not self.train_vision:
            yield ("algorithm", "caption_weight"), "captions teach the vision tower. Set algorithm.train_vision=true."


class FilteredSFTConfig(AlgorithmConfig):
    candidates: int = Field(4, ge=1, le=1024, description="Samples labelled per screen, beside one random action.")
    labels: Count = Field(5000, description="The most labelled actions to train on per iteration.")
    held_out: float = Field(0.2, ge=0, lt=1, description="Share of episodes kept back to measure accuracy.")

    @property
    def needs(self) -> Needs:
        return Needs(candidates=self.candidates, teacher="step labels", sglang=False)


class OnlinePRMConfig(FilteredSFTConfig):
    @property
    def needs(self) -> Needs:
        return replace(super().needs, trains=("prm", "critic"))


class CollectConfig(AlgorithmConfig):
    candidates: int = Field(4, ge=1, le=1024, description="Samples stored per screen. The first is executed.")

    @property
    def needs(self) -> Needs:
        return Needs(trains=(), candidates=self.candidates)


class OfflinePRMConfig(AlgorithmConfig):
    data: Paths = Field([], max_length=100, description="Folders that `coach.label` wrote.")
    episodes: Count = Field(1024, description="Labelled episodes per iteration, or all if there are fewer.")
    balance: bool = Field(True, description="Weigh good and bad actions equally, however many there are of each.")
    calibrate: bool = Field(True, description="At the end, make rewards probabilities on the validation split.")
    critic: bool = Field(True, description="Pretrain the critic on the same labels.")
    fresh: bool = Field(False, description="Start anew, and not from a PRM and critic that come with the model.")

    @property
    def needs(self) -> Needs:
        labels = LabelledEpisodes(self.data, self.episodes, validation=self.calibrate)
        return Needs(("prm", "critic") if self.critic else ("prm",), labels, sglang=False, fresh_scorers=self.fresh)


class OfflineGRPOConfig(AlgorithmConfig):
    steps: Count = Field(512, description="Demonstrated steps per iteration, or all if there are fewer.")
    group: int = Field(8, ge=2, le=1024, description="Samples per step.")
    replay: int = Field(0, ge=0, description="With `stages`: episodes that are kept from each earlier one.")
    replay_share: float = Field(0.25, gt=0, lt=1, description="Of each iteration's steps, taken from those.")

    @property
    def needs(self) -> Needs:
        return Needs(offline=DemonstratedSteps(self.steps, self.replay, self.replay_share), candidates=self.group)


class OfflineSFTConfig(OfflineGRPOConfig):
    @property
    def needs(self) -> Needs:
        return replace(super().needs, sglang=False)


class CGLConfig(OfflineGRPOConfig):
    routing: bool = Field(True, description="Imitate only the steps on which no sample was right.")
    entropy_weight: bool = Field(True, description="Imitate less as the policy grows sure. Without it, lambda is 1.")
    warmup: int = Field(5, ge=0, description="Updates over which lambda rises to 1, before entropy sets it.")
    full_entropy: float | None = Field(
        None, ge=0, description="The token entropy from which lambda is 1. Default: the warm-up's, counted as 0.5."
    )
    entropy_slope: float = Field(20, ge=0, description="How fast its logarithm falls below that.")
    surgery: bool = Field(True, description="Take from the imitation's gradient what opposes GRPO's.")
    surgery_scope: Annotated[Literal["model", "tensor"], AnyCase] = Field(
        "model", description="Over the whole `model`, as in the paper, or in each `tensor`, as in its code."
    )

    @property
    def needs(self) -> Needs:
        return replace(super().needs, own_gradients=2)
