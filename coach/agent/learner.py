"""The only place that runs backward passes and optimizer steps."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn

from coach.config.cluster import ClusterConfig
from coach.config.models import LearningConfig
from coach.distributed.optimizer import ReplicatedOptimizer
from coach.distributed.ranks import ALONE
from coach.distributed.sharing import Sharing
from coach.distributed.zero import ZeroOptimizer
from rollout.types import Metrics

Item = TypeVar("Item")
Loss = Callable[[Sequence[Item]], tuple[Tensor, Metrics]]  # sums over the screens of a micro-batch


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def even_batches(count: int, most: int) -> list[slice]:
    updates = math.ceil(count / most)
    return [slice(*ends) for ends in pairwise(count * update // max(1, updates) for update in range(updates + 1))]


class Stepped(NamedTuple):
    items: int
    sums: Metrics
    norm: float | None  # of the gradient, unless the update was skipped


class Learner:
    """One role's weights and their optimizer."""

    def __init__(
        self,
        role: str,
        module: nn.Module,
        recipe: LearningConfig,
        micro_batch: int,
        sharing: Sharing | None = None,
        cluster: ClusterConfig | None = None,
    ) -> None:
        self.role, self.recipe, self.micro_batch, self.sharing = role, recipe, micro_batch, sharing
        self.ranks = sharing.ranks if sharing else ALONE
        self.weights = trainable(module)
        self.shapes = {name: weight.shape for name, weight in self.weights.items()}  # ZeRO-3 leaves the weights empty
        self.optimizer: ReplicatedOptimizer | ZeroOptimizer
        if sharing and cluster and cluster.zero:
            self.optimizer = ZeroOptimizer(
                self.weights, recipe, cluster, sharing.backbone.model.dtype == torch.bfloat16
            )
        else:
            self.optimizer = ReplicatedOptimizer(self.weights, recipe, self.ranks.size)
        self.updates = self.skipped = 0

    def fit(self, items: Sequence[Item], loss: Loss[Item], seed: int) -> Metrics:
        """Shuffled passes over the items. Returns the loss's own metrics as means per item."""
        return self.fit_with(items, partial(self.accumulate, loss=loss), seed)

    def fit_with(self, items: Sequence[Item], differentiate: Callable[[Sequence[Item]], Metrics], seed: int) -> Metrics:
        """As `fit`, where `differentiate` leaves each batch's gradient, and returns sums over its items."""
        rng, updates = Random(seed), math.ceil(len(items) / self.recipe.batch)
        orders = [rng.sample(items, len(items)) for _ in range(self.recipe.epochs)]
        # Equal shares, so that there is no tiny last batch.
        batches = [order[update::updates] for order in orders for update in range(updates)]
        return self.summary([self.step(len(batch), differentiate(batch)) for batch in batches])

    def summary(self, steps: Sequence[Stepped]) -> Metrics:
        totals, norms, seen = Counter[str](), [], 0
        for items, sums, norm in steps:
            if norm is not None:
                totals.update(sums)
                norms.append(norm)
                seen += items
        metrics = {name: total / seen for name, total in totals.items()} | {"skipped_updates": self.skipped}
        if norms:
            metrics["grad_norm"] = sum(norms) / len(norms)
        return {f"{self.role}/{name}": value for name, value in metrics.items()}

    def step(self, items: int, sums: Metrics) -> Stepped:
        norm = self.optimizer.step(self._learning_rate(self.updates + 1), sums["loss"])
        self.updates += norm is not None
        self.skipped += norm is None
        return Stepped(items, sums, norm)

    def accumulate(self, batch: Sequence[Item], loss: Loss[Item]) -> Metrics:
        """Leaves this rank's part of the gradient of the batch's mean loss, however the batch is split."""
        sums = Counter[str]()

        def share_of_mean(items: Sequence[Item]) -> Tensor:
            if not items:  # a rank with nothing to do still has to send gradients
                return 0 * loss(batch[:1])[0]
            return _counted(loss, items, sums) / len(batch)

        self.optimizer.begin()
        for items in self._passes(batch):
            self.optimizer.backward(partial(share_of_mean, items))
        return self._total(sums)

    def gradient(self, batch: Sequence[Item], loss: Loss[Item]) -> tuple[list[Tensor], Metrics]:
        """The gradient of the batch's mean loss, whole and in float32 on every rank. The optimizer sees none of it."""
        weights, sums = list(self.weights.values()), Counter[str]()
        with self.optimizer.gathered():
            gradient = [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
            for items in filter(None, self._passes(batch)):
                parts = torch.autograd.grad(_counted(loss, items, sums) / len(batch), weights, materialize_grads=True)
                torch._foreach_add_(gradient, list(parts))
        if self.ranks.size > 1:
            for sending in [distributed.all_reduce(part, async_op=True) for part in gradient]:
                sending.wait()
        return gradient, self._total(sums)

    def set_gradient(self, gradient: Sequence[Tensor]) -> None:
        """Hands the optimizer a gradient that all ranks have, as that of a linear loss: any backend takes that."""

        def linear() -> Tensor:
            pairs = zip(self.weights.values(), gradient, strict=True)
            return torch.stack([(weight * part).sum() for weight, part in pairs]).sum() / self.ranks.size

        self.optimizer.begin()
        self.optimizer.backward(linear)

    def weights_dict(self) -> dict[str, Tensor]:
        """Whole and in float32, whatever the ranks. Only the first rank keeps them."""
        return {name: value.cpu() for name, value in self.optimizer.read_weights() if self.ranks.is_main}

    def state_dict(self) -> dict[str, Tensor]:
        """The same for the optimizer."""
        own = self.optimizer.read_state(self.updates)
        state = {f"{name}:{kind}": value.cpu() for name, kind, value in own if self.ranks.is_main}
        return state | {"updates": torch.tensor(self.updates), "skipped": torch.tensor(self.skipped)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.updates, self.skipped = int(state["updates"]), int(state["skipped"])
        keys = [key.partition(":") for key in state if ":" in key]
        self.optimizer.write_state({(name, kind): state[f"{name}:{kind}"] for name, _, kind in keys}, self.updates)

    def _total(self, sums: Mapping[str, float]) -> Metrics:
        totals = Counter[str]()
        for own in self.ranks.gather(sums):
            totals.update(own)
        return dict(totals)

    def _passes(self, batch: Sequence[Any]) -> list[Sequence[Any]]:
        if self.sharing is None:
            return [batch[start : start + self.micro_batch] for start in range(0, len(batch), self.micro_batch)]
        by_rank = self.sharing.passes(batch, self.micro_batch)
        own = by_rank[self.ranks.rank]
        least = max(map(len, by_rank)) if self.optimizer.lockstep else 1
        return [*own, *[[]] * (least - len(own))]

    def _learning_rate(self, update: int) -> float:
        rise = min(1.0, update / max(1, self.recipe.lr_warmup))
        fall = max(0.05, 1 - update / self.recipe.lr_decay) if self.recipe.lr_decay else 1.0
        return self.recipe.lr * min(rise, fall)


class Stream(Generic[Item]):
    """One epoch on one rank, over `count` items that come a micro-batch at a time and cannot wait for the rest."""

    def __init__(self, learner: Learner, count: int, loss: Loss[Item]) -> None:
        self.learner, self.loss, self.steps = learner, loss, list[Stepped]()
        self._sizes = [span.stop - span.start for span in even_batches(count, learner.recipe.batch)]
        self._taken, self._sums = 0, Counter[str]()

    def feed(self, items: Sequence[Item]) -> None:
        while items:
            size = self._sizes[len(self.steps)]
            now, items = items[: size - self._taken], items[size - self._taken :]
            if not self._taken:
                self.learner.optimizer.begin()
            self.learner.optimizer.backward(partial(self._share_of_mean, now, size))
            self._taken += len(now)
            if self._taken == size:
                self.steps.append(self.learner.step(size, dict(self._sums)))
                self._taken, self._sums = 0, Counter()

    def _share_of_mean(self, items: Sequence[Item], size: int) -> Tensor:
        return _counted(self.loss, items, self._sums) / size


def _counted(loss: Loss[Item], items: Sequence[Item], sums: Counter[str]) -> Tensor:
    total, metrics = loss(items)
    sums.update(metrics | {"loss": total.item()})
    return total
