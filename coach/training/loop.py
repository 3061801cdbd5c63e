"""The one training loop: take a batch, update, validate, record. The source decides what a batch is."""

import time
from collections.abc import Callable
from typing import Any

from coach.algorithms.base import Algorithm, Update
from coach.evaluation.tallies import Report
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


class Evaluator:
    """This one measures nothing."""

    def test_start(self) -> dict[str, Report] | None:
        """The tests before training, by the name of their decoding."""
        return None

    def validate(self) -> Metrics:
        """Gives no metrics unless a validation is due at this iteration."""
        return {}

    def test(self) -> Report | None:
        return None


def train(
    state: RunState, source: BatchSource, algorithm: Algorithm, evaluator: Evaluator, should_stop: Callable[[], bool]
) -> dict[str, Any]:
    """Trains until the budget is spent or `should_stop`, and returns the summary."""
    try:
        with state.open() as bar:
            if state.is_new:
                bar.set_postfix_str("measuring the starting policy" if state.recipe.eval.episodes else "")
                state.progress.start = evaluator.test_start() if state.tests == "both" else None
                source.record(source.counters() | evaluator.validate())
            shown = Metrics()
            while not (state.spent or any(state.ranks.gather(should_stop()))):
                if (metrics := _iterate(source, algorithm, should_stop)) is None:
                    break
                try:
                    metrics |= evaluator.validate()
                except (DeviceFault, JudgeError):  # the update is done even if the devices go during validation
                    source.record(metrics)
                    raise
                source.record(metrics)
                shown |= metrics
                bar.set_postfix_str(_status(shown), refresh=False)
                bar.update()
                source.check()
        source.save()
        end = evaluator.test() if state.spent and state.tests != "none" else None
    except (DeviceFault, JudgeError):
        if not state.is_new:
            source.save()
            state.summarise(False, source.summary(False) | {"end": None})
        raise
    return state.summarise(state.spent, source.summary(state.spent) | {"end": end})


def _iterate(source: BatchSource, algorithm: Algorithm, should_stop: Callable[[], bool]) -> Metrics | None:
    progress, started = source.progress, time.perf_counter()
    if (batch := source.next_batch(progress.iteration + 1, should_stop)) is None:
        return None
    with algorithm.agent.stopwatch.phase("update"):
        no_rewards = algorithm.config.needs.online_rl and not batch  # as when every episode faulted
        update = Update({}) if no_rewards else algorithm.update(batch, progress.iteration + 1)
    progress.iteration += 1
    metrics = source.account(update) | update.metrics
    progress.seconds += time.perf_counter() - started
    return source.counters() | metrics


def _status(metrics: Metrics) -> str:
    success = [
        f"{kind} success {metrics[f'{kind}/success']:.0%}" for kind in ("train", "eval") if f"{kind}/success" in metrics
    ]
    return ", ".join([*success, f"device steps {metrics['device_steps']}"])
