"""How the critic is fitted to its targets. It learns from executed actions only. Shapes: S steps, B groups."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from critic.diagnostics import explained_variance
from critic.targets import lambda_returns, return_range
from rollout.model.scorer import Scorer
from rollout.types import Candidate, Episode, Group, LabelledGroup, Metrics, State, steps_of

NO_ACTION = Candidate("", None)  # a critic that is shown this gives the screen's value
CHANNELS = (NO_ACTION, Candidate("step", None))  # these ask for the terminal and the dense value, after one prompt


@dataclass(frozen=True)
class CriticItem:
    group: Group
    targets: Sequence[float]  # one per candidate
    old_q: Sequence[float]

    @property
    def state(self) -> State:
        return self.group.state

    @property
    def reply_length(self) -> int:
        return self.group.reply_length


def clipped_value_loss(q: Tensor, old_q: Tensor, target: Tensor, clip: float) -> Tensor:
    """Half the squared error, with no credit for moving further than `clip` from old_q. All [B] -> [B]."""
    if not q.shape == old_q.shape == target.shape:
        raise ValueError(f"shapes differ: {tuple(q.shape)}, {tuple(old_q.shape)}, {tuple(target.shape)}")
    clipped = q.clamp(old_q - clip, old_q + clip)
    return 0.5 * torch.maximum((q - target) ** 2, (clipped - target) ** 2)


def critic_loss(critic: Scorer, clip: float, items: Sequence[CriticItem]) -> tuple[Tensor, Metrics]:
    q = critic([item.group for item in items])
    targets = q.new_tensor([target for item in items for target in item.targets])
    old_q = q.new_tensor([value for item in items for value in item.old_q])
    return clipped_value_loss(q, old_q, targets, clip).sum(), {}


def fit_metrics(old_q: Tensor, targets: Tensor) -> Metrics:
    """Both [S]."""
    known, metrics = targets.isfinite(), {"critic/q_mean": float(old_q.mean())}
    if known.any():
        metrics["critic/explained_variance"] = explained_variance(old_q[known], targets[known])
    return metrics


@dataclass(frozen=True)
class Critic:
    """The trainer supplies `run` and `optimize`, which share the work among its ranks."""

    model: Scorer
    run: Callable[[Callable[[list[Group]], list[Tensor]], Sequence[Group]], list[Tensor]]  # a pass with no gradient
    optimize: Callable[..., Metrics]  # takes items, their loss and a seed
    value_clip: float

    def score(self, groups: Sequence[Group]) -> list[Tensor]:
        return self.run(self.model.score, groups)

    def embed(self, groups: Sequence[Group]) -> list[Tensor]:
        return self.run(self.model.embed, groups)

    def fit(self, groups: Sequence[Group], targets: Tensor, old_q: Tensor, seed: int) -> Metrics:
        """`targets` and `old_q` are [B] or, if each group has K candidates, [B, K]."""
        targets, old_q = targets.reshape(len(groups), -1), old_q.reshape(len(groups), -1)
        known = targets.isfinite().all(dim=1)  # an unscored step is left out, not counted as a bad one
        items = [CriticItem(groups[i], targets[i].tolist(), old_q[i].tolist()) for i in known.nonzero()[:, 0].tolist()]
        metrics = fit_metrics(old_q.sum(dim=1), targets.sum(dim=1))
        return metrics | self.optimize(items, partial(critic_loss, self.model, self.value_clip), seed)

    def fit_values(self, episodes: Sequence[Episode], gamma: float, lam: float, seed: int) -> tuple[Metrics, Tensor]:
        """PPO's fit. Also gives each step's GAE, which is its lambda-return less its value, [S]."""
        screens = [Group(step.state, (NO_ACTION,)) for step in steps_of(episodes)]
        old_values = torch.cat(self.score(screens))
        values = old_values.clamp(*return_range(episodes, gamma))
        targets = lambda_returns(episodes, values, gamma, lam)
        return self.fit(screens, targets, old_values, seed), targets - values

    def pretrain(self, groups: Sequence[LabelledGroup], seed: int) -> Metrics:
        """Takes each candidate's label for its Q."""
        items = [CriticItem(group, group.labels, group.labels) for group in groups]
        return self.optimize(items, partial(critic_loss, self.model, math.inf), seed)
