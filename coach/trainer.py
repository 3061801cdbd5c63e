"""The loop around every algorithm: collection, budget, evaluation, checkpoints and logging."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from tqdm import tqdm

from coach.agent import Agent
from coach.algorithms import build_algorithm
from coach.checkpoints import Progress, load_optimizers, load_weights, read_progress, save_checkpoint
from coach.engine import Metrics
from coach.evaluation import evaluate_policy
from coach.logs import MetricsLog, episode_metrics
from coach.replay import Replay
from coach.runs import Run
from coach.schema import SSMA, Recipe
from coach.tasks import TaskSet
from prm import ProcessRewardModel
from rollout.devices import Device
from rollout.errors import DeviceFault
from rollout.pool import collect
from rollout.seeds import derive_seed
from rollout.store import read_versioned, write_text
from rollout.types import Episode

SUMMARY_VERSION = 1
MAX_FAULTS_IN_A_ROW = 32


class Trainer:
    def __init__(
        self, recipe: Recipe, run: Run, agent: Agent, devices: Sequence[Device], prm: ProcessRewardModel | None
    ) -> None:
        self.recipe, self.run, self.agent, self.devices = recipe, run, agent, devices
        self.tasks = TaskSet(recipe.tasks, devices[0].templates())
        options = recipe.algorithm
        self.replay = Replay(run.episodes, options.replay_window if isinstance(options, SSMA) and options.replay else 0)
        self.algorithm = build_algorithm(recipe, agent, prm, self.replay)  # first: it may copy the starting policy
        self.evaluate = partial(
            evaluate_policy, agent.policy, devices, self.tasks, episodes=recipe.eval.episodes, seed=recipe.seed
        )
        self.progress, self.saved = Progress(), -1
        if checkpoint := run.latest():
            self.progress = read_progress(checkpoint)
            self.saved = self.progress.iteration
            load_weights(checkpoint, agent.learners)
            load_optimizers(checkpoint, agent.learners)
        for batch in run.episodes.batches():
            if batch > self.saved:
                run.episodes.delete(batch)
        self.stored = {batch: run.episodes.size(batch) for batch in run.episodes.batches()}

    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        """Trains until the budget is spent or `should_stop`, and returns the summary."""
        progress, summary_file = self.progress, self.run.folder / "summary.json"
        if self._spent() and summary_file.exists():
            summary = read_versioned(summary_file, SUMMARY_VERSION)
            if summary["finished"] and summary["iteration"] == progress.iteration:
                return summary

        bar = tqdm(total=self.recipe.budget.iterations, initial=progress.iteration, desc=self.recipe.algorithm.name)
        with closing(MetricsLog(self.run.folder, self.saved + 1)) as metrics_log, bar:
            latest: Metrics = {}
            while self.saved < 0 or not (self._spent() or should_stop()):
                if self.saved < 0 and self.recipe.eval.episodes:
                    bar.set_postfix_str("measuring the starting policy")
                metrics = self._iterate() if self.saved >= 0 else self._measure_start()
                metrics_log.write(metrics)
                due = progress.iteration % self.recipe.storage.checkpoint_every == 0
                if due or progress.best_iteration == progress.iteration:
                    self._save()
                latest |= metrics
                bar.set_postfix_str(_status(latest), refresh=False)
                bar.update(progress.iteration - bar.n)
                if progress.faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
                    self._save()
                    raise DeviceFault(f"the last {progress.faults_in_a_row} episodes all faulted. Repair the device")
        self._save()

        summary = {"version": SUMMARY_VERSION, "finished": self._spent(), **vars(progress), "end": None}
        del summary["faults_in_a_row"]
        if self._spent() and self.recipe.eval.episodes:
            summary["end"] = self.evaluate("test", decoding=self.recipe.eval.decoding)
        write_text(summary_file, json.dumps(summary, indent=2) + "\n")
        return summary

    def _iterate(self) -> Metrics:
        recipe, progress, started = self.recipe, self.progress, time.perf_counter()
        self.agent.policy.version = progress.iteration
        progress.iteration += 1

        tasks = self.tasks.for_training(recipe.seed, progress.iteration, recipe.collection.episodes)
        played = collect(
            self.devices, tasks, self.tasks.max_steps, self.algorithm.act, derive_seed(recipe.seed, "play")
        )
        self._store(played.episodes)
        metrics = episode_metrics(played.episodes)
        metrics |= self.algorithm.update(
            [episode for episode in played.episodes if episode.outcome], progress.iteration
        )

        progress.seconds += time.perf_counter() - started
        progress.device_steps += played.usage.steps
        progress.device_resets += played.usage.resets
        progress.device_seconds += played.usage.seconds
        for episode in played.episodes:
            progress.candidates += sum(len(step.candidates) for step in episode.steps)
            progress.faults_in_a_row = 0 if episode.outcome else progress.faults_in_a_row + 1
        if progress.iteration % recipe.eval.every == 0 or self._spent():
            metrics |= self._validate()
        return self._counters() | metrics

    def _measure_start(self) -> Metrics:
        if self.recipe.eval.episodes:
            # Both decodings, so that a policy which merely sharpens shows no gain.
            self.progress.start = {
                decoding: self.evaluate("test", decoding=decoding) for decoding in ("greedy", "sampled")
            }
        return self._counters() | self._validate()

    def _validate(self) -> Metrics:
        if not self.recipe.eval.episodes:
            return {}
        report, progress = self.evaluate("validation", decoding=self.recipe.eval.decoding), self.progress
        metrics = {
            f"eval/{name}": report[name] for name in ("success", "episodes", "faults") if report[name] is not None
        }
        if report["episodes"] and (progress.best_success is None or report["success"] > progress.best_success):
            progress.best_iteration, progress.best_success = progress.iteration, report["success"]
        return metrics

    def _counters(self) -> Metrics:
        names = ("iteration", "seconds", "device_steps", "device_resets", "device_seconds", "candidates")
        return {name: getattr(self.progress, name) for name in names}

    def _spent(self) -> bool:
        budget, progress = self.recipe.budget, self.progress
        out_of_steps = budget.device_steps is not None and progress.device_steps >= budget.device_steps
        return progress.iteration >= budget.iterations or out_of_steps

    def _store(self, episodes: Sequence[Episode]) -> None:
        if self.recipe.storage.episodes_gb or self.replay.window:
            self.run.episodes.write(self.progress.iteration, episodes)
            self.stored[self.progress.iteration] = self.run.episodes.size(self.progress.iteration)

    def _save(self) -> None:
        if self.saved == self.progress.iteration:
            return
        storage = self.recipe.storage
        save_checkpoint(self.run.checkpoints, self.progress, self.agent.learners, storage.keep_checkpoints)
        self.saved = self.progress.iteration
        excess = sum(self.stored.values()) - storage.episodes_gb * 1e9
        for batch in [batch for batch in self.stored if batch <= self.saved - self.replay.window]:
            if excess > 0:
                excess -= self.stored.pop(batch)
                self.run.episodes.delete(batch)


def _status(metrics: Metrics) -> str:
    success = [
        f"{kind} success {metrics[f'{kind}/success']:.0%}" for kind in ("train", "eval") if f"{kind}/success" in metrics
    ]
    return ", ".join([*success, f"device steps {metrics['device_steps']}"])
