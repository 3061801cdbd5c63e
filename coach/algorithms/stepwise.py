"""Learning from demonstrated steps, with no device: SFT, GRPO, and CGL, which joins the two."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from coach.agent import Agent
from coach.engine import Metrics
from coach.guidance import conflict, guidance_weight, needs_guidance
from coach.objectives import group_relative
from coach.schema import Recipe
from coach.steps.examples import Example
from coach.steps.options import CGL, OfflineSFT, OnSteps
from coach.updates import ActorItem, actor_loss, prepare_actor
from rollout.data.matching import FULL_REWARD, step_reward
from rollout.seeds import derive_seed
from rollout.types import Group, State


@dataclass(frozen=True)
class Lesson:
    example: Example
    samples: ActorItem
    guided: bool

    @property
    def state(self) -> State:
        return self.example.state

    @property
    def reply_length(self) -> int:
        return self.samples.reply_length


class Stepwise:
    def __init__(self, recipe: Recipe, options: OnSteps, agent: Agent) -> None:
        self.recipe, self.options, self.agent, self.learner = recipe, options, agent, agent.learners["actor"]
        self.reference = agent.snapshot() if recipe.actor.kl else None

    def update(self, examples: Sequence[Example], iteration: int) -> Metrics:
        options, seed = self.options, derive_seed(self.recipe.seed, iteration)
        if isinstance(options, OfflineSFT) and not self.recipe.actor.kl:
            return self.learner.fit(examples, self._imitation, seed)

        seeds = [derive_seed(seed, row) for row in range(len(examples))]
        drawn = self.agent.draw([Group(step.state, (step.reply,)) for step in examples], options.group, seeds)
        states = [step.state for step in examples]
        groups = list(map(Group, states, self.agent.ground(list(map(Group, states, drawn)))))
        rewards = torch.tensor(list(map(_rewards, examples, groups)))  # [B, G]
        steps = torch.arange(len(groups)).repeat_interleave(options.group)
        advantages = group_relative(rewards.flatten(), steps).view_as(rewards)
        if isinstance(options, OfflineSFT):  # its samples only measure the KL
            advantages = torch.zeros_like(rewards)
        items = prepare_actor(self.agent, self.reference, groups, advantages, self.recipe)
        failed = needs_guidance(rewards, FULL_REWARD)
        metrics = {
            "train/reward": float(rewards.mean()),
            "train/step_accuracy": float((rewards == FULL_REWARD).float().mean()),
            "train/all_wrong": float(failed.float().mean()),
        }

        guided = failed.tolist() if isinstance(options, CGL) and options.routing else [True] * len(items)
        lessons = list(map(Lesson, examples, items, guided))
        if isinstance(options, CGL):
            return metrics | self.learner.fit_with(lessons, partial(self._guide, options), seed)
        return metrics | self.learner.fit(
            lessons, self._pulled if isinstance(options, OfflineSFT) else self._grpo, seed
        )

    def _guide(self, options: CGL, batch: Sequence[Lesson]) -> Metrics:
        """Leaves the gradient of L_GRPO + lambda * L_SFT. Each is summed over passes and ranks first."""
        anchor, sums = self.learner.gradient(batch, self._grpo)
        entropy = sums["entropy"] / sum(
            reply.share * len(reply.tokens) for each in batch for reply in each.samples.replies
        )
        schedule = options.warmup, options.full_entropy, options.entropy_slope
        weight = guidance_weight(self.learner.updates + 1, entropy, *schedule) if options.entropy_weight else 1.0
        conflicts = [0.0] * len(anchor)
        if guided := [lesson.example for lesson in batch if lesson.guided]:
            guidance, own = self.learner.gradient(guided, self._imitation)
            sums["loss"] += weight * own["loss"] * len(batch) / len(guided)
            if options.surgery and options.surgery_scope == "model":
                conflicts = [conflict(guidance, anchor)] * len(anchor)
            elif options.surgery:
                conflicts = [conflict([g], [a]) for g, a in zip(guidance, anchor, strict=True)]
            for g, a, share in zip(guidance, anchor, conflicts, strict=True):
                a.mul_(1 - weight * share).add_(g, alpha=weight)
        self.learner.set_gradient(anchor)
        conflicting = sum(share < 0 for share in conflicts) / len(conflicts)
        means = {"token_entropy": entropy, "guidance_weight": weight, "projected": conflicting}
        return sums | {name: mean * len(batch) for name, mean in means.items()} | {"guided": len(guided)}

    def _grpo(self, lessons: Sequence[Lesson]) -> tuple[Tensor, Metrics]:
        return actor_loss(self.agent.policy, self.recipe.actor, [lesson.samples for lesson in lessons])

    def _imitation(self, examples: Sequence[Example]) -> tuple[Tensor, Metrics]:
        prompts = self.agent.backbone.prompts([step.state for step in examples])
        return -self.agent.policy(prompts, [[step.reply.tokens] for step in examples]).log_probs.sum(), {}

    def _pulled(self, lessons: Sequence[Lesson]) -> tuple[Tensor, Metrics]:
        pull, metrics = self._grpo(lessons)
        return self._imitation([lesson.example for lesson in lessons])[0] + pull, metrics


def _rewards(step: Example, group: Group) -> list[float]:
    return [
        float(step_reward(c.device_action, step.action, step.state.screen.size, step.box)) for c in group.candidates
    ]
