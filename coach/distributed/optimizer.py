"""A role's optimizer, replicated on every rank."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, distributed, nn

from coach.config.models import LearningConfig


class ReplicatedOptimizer:
    """`zero.ZeroOptimizer` has the same methods."""

    lockstep = False  # whether all ranks must run the same number of passes

    def __init__(self, weights: dict[str, nn.Parameter], recipe: LearningConfig, ranks: int) -> None:
        self.weights, self.grad_clip, self.ranks = weights, recipe.grad_clip, ranks
        self.adamw = torch.optim.AdamW(weights.values(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)

    def gathered(self) -> AbstractContextManager[None]:
        return nullcontext()

    def close(self) -> None:
        """Nothing but the agent holds on to it."""

    def begin(self) -> None:
        self.adamw.zero_grad()

    def backward(self, compute: Callable[[], Tensor]) -> None:
        compute().backward()

    def step(self, lr: float, loss: float) -> float | None:
        """Sums the ranks' gradients and returns their norm, or None for an update that is skipped as not finite."""
        if self.ranks > 1:
            gradients = [weight.grad for weight in self.weights.values() if weight.grad is not None]
            for sending in [distributed.all_reduce(gradient, async_op=True) for gradient in gradients]:
                sending.wait()
        norm = float(nn.utils.clip_grad_norm_(self.weights.values(), self.grad_clip))
        finite = math.isfinite(norm) and math.isfinite(loss)
        if finite:
            self.adamw.param_groups[0]["lr"] = lr
            self.adamw.step()
        self.adamw.zero_grad()
        return norm if finite else None

    def read_weights(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, weight.data) for name, weight in self.weights.items())

    @torch.no_grad()
    def write_weights(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self.weights[name].copy_(value)

    def read_state(self, updates: int) -> Iterator[tuple[str, str, Tensor]]:
        for name, weight in self.weights.items():
            yield from ((name, kind, value) for kind, value in self.adamw.state.get(weight, {}).items())

    def write_state(self, state: Mapping[tuple[str, str], Tensor], updates: int) -> None:
        for (name, kind), value in state.items():
            self.adamw.state[self.weights[name]][kind] = value.to(self.weights[name].device, copy=True)
