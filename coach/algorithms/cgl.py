"""CGL: offline GRPO, guided by the demonstration where it fails.

Every rank holds both gradients whole and outside the optimizer, at 8 bytes per trained weight. So the update is the
same under every ZeRO stage.

The authors' code projects each tensor separately, skips the warm-up at high entropy, and imitates replies that keep
the sample's own thought. It averages the imitation over micro-batches, where we average over the imitated steps, so
ours is stronger when those are few.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from coach.algorithms.base import Update
from coach.algorithms.config import CGLConfig
from coach.algorithms.offline import OfflineGRPO, StepItem
from coach.datasets.examples import Example
from rollout.types import Metrics

PAPERS_ENTROPY = 0.5  # from which its lambda is 1. That suits long thoughts, and a bare action has a quarter of it


class CGL(OfflineGRPO):
    config: CGLConfig

    def update(self, examples: Sequence[Example], iteration: int) -> Update:
        items, metrics = self.sample_steps(examples, self.seed(iteration))
        return Update(metrics | self.agent.learners["actor"].fit_with(items, self.guide, self.seed(iteration)))

    def guide(self, batch: Sequence[StepItem]) -> Metrics:
        """Leaves the gradient of L_GRPO + lambda * L_SFT. Each is summed over passes and ranks first."""
        config, learner = self.config, self.agent.learners["actor"]
        anchor, sums = learner.gradient(batch, self.grpo_loss)
        tokens = sum(reply.share * len(reply.tokens) for item in batch for reply in item.replies)
        entropy = sums["entropy"] / tokens
        weight = self.weigh(learner.updates + 1, entropy) if config.entropy_weight else 1.0
        conflicts = [0.0] * len(anchor)
        if guided := [item.example for item in batch if item.all_wrong or not config.routing]:
            guidance, own = learner.gradient(guided, self.sft_loss)
            sums["loss"] += weight * own["loss"] * len(batch) / len(guided)
            if config.surgery and config.surgery_scope == "model":
                conflicts = [conflict(guidance, anchor)] * len(anchor)
            elif config.surgery:
                conflicts = [conflict([g], [a]) for g, a in zip(guidance, anchor, strict=True)]
            for g, a, share in zip(guidance, anchor, conflicts, strict=True):
                a.mul_(1 - weight * share).add_(g, alpha=weight)
        learner.set_gradient(anchor)
        conflicting = sum(share < 0 for share in conflicts) / len(conflicts)
        means = {"token_entropy": entropy, "guidance_weight": weight, "projected": conflicting}
        return sums | {name: mean * len(batch) for name, mean in means.items()} | {"guided": len(guided)}

    def weigh(self, update: int, entropy: float) -> float:
        """Unless the recipe fixes the scale, the warm-up's mean entropy counts as the paper's."""
        config = self.config
        if (full := config.full_entropy) is None:
            first = self.memory.setdefault("first_entropies", [])
            if len(first) < max(1, config.warmup) and math.isfinite(entropy):
                first.append(entropy)
            entropy, full = PAPERS_ENTROPY * entropy / max(fmean(first or [0]), 1e-6), PAPERS_ENTROPY
        return guidance_weight(update, entropy, config.warmup, full, config.entropy_slope)


def guidance_weight(update: int, entropy: float, warmup: int, full_entropy: float, slope: float) -> float:
    """Lambda for this update, counted from 1: a straight rise, and then min(1, exp(slope * (H - full_entropy)))."""
    return update / warmup if update <= warmup else math.exp(min(0.0, slope * (entropy - full_entropy)))


def conflict(guidance: Sequence[Tensor], anchor: Sequence[Tensor]) -> float:
    """Gradient surgery: `guidance` less this times `anchor` no longer opposes it. Each is one vector, in parts."""
    if [part.shape for part in guidance] != [part.shape for part in anchor]:
        raise ValueError("the two gradients' shapes differ")
    dot = float(torch.stack([(g * a).sum().double() for g, a in zip(guidance, anchor, strict=True)]).sum())
    length = float(torch.stack([a.square().sum().double() for a in anchor]).sum())
    return dot / length if dot < 0 and length else 0.0
