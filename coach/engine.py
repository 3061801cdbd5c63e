"""The only place that runs backward passes and optimizer steps."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import TypeVar

import torch
from torch import Tensor, nn

from coach.schema import Learning

Item = TypeVar("Item")
Metrics = dict[str, float]
Loss = Callable[[Sequence[Item]], tuple[Tensor, Metrics]]  # sums over the screens of a micro-batch


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


class Learner:
    """One role's weights and their optimizer."""

    def __init__(self, role: str, module: nn.Module, recipe: Learning, micro_batch: int) -> None:
        self.role, self.recipe, self.micro_batch = role, recipe, micro_batch
        self.weights = trainable(module)
        self.optimizer = torch.optim.AdamW(
            self.weights.values(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
        )
        self.updates = self.skipped = 0

    def fit(self, items: Sequence[Item], loss: Loss[Item], seed: int) -> Metrics:
        """Shuffled passes over the items. Returns the loss's own metrics as means per item."""
        rng, totals, norms, seen = Random(seed), Counter[str](), [], 0
        updates = math.ceil(len(items) / self.recipe.batch)
        for _ in range(self.recipe.epochs):
            order = rng.sample(range(len(items)), len(items))
            for update in range(updates):
                batch = [items[index] for index in order[update::updates]]  # equal shares: no tiny last batch
                sums = self.accumulate(batch, loss)
                if (norm := self._step(sums["loss"])) is not None:
                    totals.update(sums)
                    norms.append(norm)
                    seen += len(batch)
        metrics = {name: total / seen for name, total in totals.items()} | {"skipped_updates": self.skipped}
        if norms:
            metrics["grad_norm"] = sum(norms) / len(norms)
        return {f"{self.role}/{name}": value for name, value in metrics.items()}

    def accumulate(self, batch: Sequence[Item], loss: Loss[Item]) -> Metrics:
        """Leaves the gradient of the batch's mean loss on the weights, however it is split."""
        self.optimizer.zero_grad()
        sums = Counter[str]()
        for start in range(0, len(batch), self.micro_batch):
            total, metrics = loss(batch[start : start + self.micro_batch])
            (total / len(batch)).backward()
            sums.update(metrics | {"loss": total.item()})
        return dict(sums)

    def state_dict(self) -> dict[str, Tensor]:
        state = {"updates": torch.tensor(self.updates), "skipped": torch.tensor(self.skipped)}
        for name, weight in self.weights.items():
            state |= {f"{name}:{kind}": value for kind, value in self.optimizer.state.get(weight, {}).items()}
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.updates, self.skipped = int(state["updates"]), int(state["skipped"])
        for key, value in state.items():
            name, colon, kind = key.partition(":")
            if colon:
                self.optimizer.state[self.weights[name]][kind] = value.to(self.weights[name].device, copy=True)

    def _step(self, loss: float) -> float | None:
        """Returns the gradient's norm, or None for an update that was skipped because it is not finite."""
        norm = float(nn.utils.clip_grad_norm_(self.weights.values(), self.recipe.grad_clip))
        finite = math.isfinite(norm) and math.isfinite(loss)
        if finite:
            self.updates += 1
            self.optimizer.param_groups[0]["lr"] = self._learning_rate()
            self.optimizer.step()
        else:
            self.skipped += 1
        self.optimizer.zero_grad()
        return norm if finite else None

    def _learning_rate(self) -> float:
        rise = min(1.0, self.updates / max(1, self.recipe.lr_warmup))
        fall = max(0.05, 1 - self.updates / self.recipe.lr_decay) if self.recipe.lr_decay else 1.0
        return self.recipe.lr * min(rise, fall)
