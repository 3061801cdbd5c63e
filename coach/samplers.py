"""Copies of the policy in processes of their own.

Decoding is bound by the interpreter, so in one process a screen waits for the batch before it and for the update.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import SimpleQueue

import torch
from safetensors.torch import load, save

from coach.agent import build_policy
from coach.engine import trainable
from coach.schema import Recipe
from rollout.hosting.process import Child
from rollout.model.policy import Policy
from rollout.types import Candidate, State


class Samplers:
    """Each `sample` takes a copy that is free, and first gives it the latest weights if it lacks them."""

    def __init__(self, children: Sequence[Child]) -> None:
        self._latest: tuple[int, bytes] | None = None
        self._free: SimpleQueue[tuple[Child, object]] = SimpleQueue()  # each with the weights that it holds
        for child in children:
            self._free.put((child, None))

    def publish(self, policy: Policy) -> None:
        self._latest = policy.version, save({name: weight.data for name, weight in trainable(policy).items()})

    def sample(self, states: Sequence[State], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]:
        child, held = self._free.get()
        latest = self._latest
        try:
            if latest and held is not latest:
                child.call(_Copy.load, *latest)
            return child.call(_Copy.sample, states, n, seeds)
        finally:
            self._free.put((child, latest))


@contextmanager
def start_samplers(recipe: Recipe, model: str) -> Iterator[Samplers | None]:
    with ExitStack() as stack:
        build = partial(_Copy, recipe, model, torch.cuda.current_device() if torch.cuda.is_initialized() else None)
        children = [stack.enter_context(closing(Child("sampler", build))) for _ in range(recipe.collection.copies)]
        yield Samplers(children) if children else None


class _Copy:
    def __init__(self, recipe: Recipe, model: str, gpu: int | None) -> None:
        if gpu is not None:
            torch.cuda.set_device(gpu)
        self._policy = self._sampler = build_policy(recipe, model, recipe.actor.tuning)

    @torch.no_grad()
    def load(self, version: int, saved: bytes) -> None:
        weights, self._policy.version = load(saved), version
        for name, weight in trainable(self._policy).items():
            weight.copy_(weights[name])
        self._sampler = self._policy.sampling_copy() if self._policy.network.has_adapter else self._policy

    def sample(self, states: Sequence[State], n: int, seeds: Sequence[int]) -> list[tuple[Candidate, ...]]:
        return self._sampler.sample(states, n, seeds)
