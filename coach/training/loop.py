"""The one training loop: take a batch, update, validate, record. The source decides what a batch is."""

import time
from collections.abc import Callable
from typing import Any

from coach.algorithms.base import Algorithm, Update
from coach.training.evaluators import Evaluator
from coach.training.start import Start
from coach.training.state import RunState
from rollout.errors import DeviceFault, JudgeError
from rollout.types import Metrics


class BatchSource:
    def __init__(self, state: RunState) -> None:
        self.state, self.recipe, self.progress = state, state.recipe, state.progress

    def next_batch(self, iteration: int, should_stop: Callable[[], bool]) -> Any:
        """What the algorithm's `update` takes, or None if told to stop."""
        raise NotImplementedError

    def account(self, update: Update) -> Metrics:
        """Stores and counts the batch that has just been learnt from."""
        return {}

    def counters(self) -> Metrics:
        return {name: getattr(self.progress, name) for name in ("iteration", "seconds", "device_steps")}

    def record(self, metrics: Metrics) -> None:
        """Ends the iteration."""
        self.state.record(metrics)

    def save(self) -> None:
        self.state.save()

    def check(self) -> None:
        """Raises if the devices or the judges keep failing."""

    def summary(self, finished: bool) -> dict[str, Any]:
        return self.counters() | {"start": self.progress.start}


def train(
    source: BatchSource, algorithm: Algorithm, evaluator: Evaluator, start: Start, should_stop: Callable[[], bool]
) -> dict[str, Any]:
    """Trains until the budget is spent or `should_stop`, and returns the summary."""
    state, shown = source.state, Metrics()
    try:
        with state.open() as bar:
            if state.is_new:
                source.record(start.first_row(evaluator, source.counters()))
            while not (state.spent or any(state.ranks.gather(should_stop()))):
                if start.is_due:
                    source.save()
                    start.measure(evaluator)
                    continue  # that took time, in which the budget may have run out
                if (metrics := _iterate(source, algorithm, should_stop)) is None:
                    break
                try:
                    metrics |= evaluator.validate(metrics)
                except (DeviceFault, JudgeError):  # the update is done even if the devices go during validation
                    source.record(metrics)
                    raise
                state.tick()
                source.record(metrics)
                shown |= metrics
                bar.set_postfix_str(_status(shown), refresh=False)
                bar.update()
                source.check()
            source.save()
            if finished := state.spent and not any(state.ranks.gather(should_stop())):  # the last tests can take hours
                _catch_up(state, evaluator, start)
        end = evaluator.test() if finished and state.tests != "none" else None
    except (DeviceFault, JudgeError):
        if not state.is_new:
            source.save()
            state.summarise(False, source.summary(False) | {"end": None})
        raise
    return state.summarise(finished, source.summary(finished) | {"end": end})


def _catch_up(state: RunState, evaluator: Evaluator, start: Start) -> None:
    """The last iteration may not have been known as such: time ran out after it, or the budget has been lowered."""
    if start.is_due:
        start.measure(evaluator)
    if missing := evaluator.validate(state.progress.row):
        state.amend(state.progress.row | missing)


def _iterate(source: BatchSource, algorithm: Algorithm, should_stop: Callable[[], bool]) -> Metrics | None:
    progress, started = source.progress, time.perf_counter()
    if (batch := source.next_batch(progress.iteration + 1, should_stop)) is None:
        return None
    with algorithm.agent.stopwatch.phase("update"):
        no_rewards = algorithm.config.needs.online_rl and not batch  # as when every episode faulted
        update = Update({}) if no_rewards else algorithm.update(batch, progress.iteration + 1)
        if algorithm.config.needs.online_rl and batch:
            update.metrics.update(algorithm.imitate(batch, progress.iteration + 1))
    progress.iteration += 1
    source.state.tick()
    metrics = source.account(update) | update.metrics
    progress.seconds += time.perf_counter() - started
    return source.counters() | metrics


def _status(metrics: Metrics) -> str:
    success = [
        f"{kind} success {metrics[f'{kind}/success']:.0%}" for kind in ("train", "eval") if f"{kind}/success" in metrics
    ]
    return ", ".join([*success, f"device steps {metrics['device_steps']}"])
