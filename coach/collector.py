"""Gets each iteration its episodes. Asynchronously, later iterations are already being played."""

import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from itertools import product

from coach.judging import Review, check_cap, met_cap
from coach.schema import GRPO, Recipe
from coach.tasks import TaskSet
from rollout.pool import Actor, Job, Pool
from rollout.seeds import derive_seed
from rollout.store import EpisodeStore
from rollout.types import Episode

Tries = list[Episode]  # of one task: any that faulted, then the last


class Collector:
    """Every task has a fixed slot in a fixed iteration, and that iteration waits for it.

    So a long episode is never dropped, none is counted twice, and staleness is bounded by not starting early.
    """

    def __init__(
        self, recipe: Recipe, pool: Pool, tasks: TaskSet, store: EpisodeStore, actor: Actor, review: Review
    ) -> None:
        self.review = review
        self.recipe, self.pool, self.tasks, self.store, self.actor = recipe, pool, tasks, store, actor
        self._begun: dict[int, list[Future[Tries]]] = {}

    def collect(self, iteration: int, should_stop: Callable[[], bool]) -> list[Tries] | None:
        """None if told to stop, which an asynchronous run can do at once: its finished episodes are on disk."""
        last = min(iteration + self.recipe.collection.lead, self.recipe.budget.iterations)
        for each in range(iteration, last + 1):
            if each not in self._begun:
                self._begun[each] = self._begin(each)
        results = self._begun.pop(iteration)
        while not self.recipe.collection.lockstep and wait(results, timeout=0.2).not_done:
            if should_stop():
                return None
        played = [result.result() for result in results]
        check_cap([tries[-1] for tries in played])
        return played

    def _begin(self, iteration: int) -> list[Future[Tries]]:
        options, algorithm = self.recipe.collection, self.recipe.algorithm
        group = algorithm.group if isinstance(algorithm, GRPO) else 1
        tasks = self.tasks.for_training(self.recipe.seed, iteration, math.ceil(options.episodes / group))
        # The episodes of one task need seeds of their own, or they would all be the same.
        seeds = [derive_seed(self.recipe.seed, "play", *([member] if member else [])) for member in range(group)]
        slots = list(product(tasks, seeds))
        kept = {} if options.lockstep else self.store.kept(iteration)
        jobs = {
            slot: Job(
                *(task, self.tasks.train_steps[task.template], self.actor, seed),
                keep=self.review if options.lockstep else partial(self._keep, iteration, slot),
            )
            for slot, (task, seed) in enumerate(slots)
            if slot not in kept
        }
        results = dict(zip(jobs, self.pool.submit(list(jobs.values())), strict=True))
        for slot, tries in kept.items():
            results[slot] = Future()
            results[slot].set_result(tries)
        return [results[slot] for slot in range(len(slots))]

    def _keep(self, iteration: int, slot: int, tries: Tries) -> Tries:
        tries = self.review(tries)
        return tries if met_cap(tries[-1]) else self.store.keep(iteration, slot, tries)
