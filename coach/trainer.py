"""The loop around every algorithm: collection, budget, evaluation, checkpoints and logging."""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from coach.agent import Agent
from coach.algorithms import build_algorithm
from coach.audit import CriticAudit
from coach.checkpoints import resume, save_checkpoint
from coach.collector import Collector, Tries
from coach.engine import Metrics
from coach.evaluation import evaluate_policy
from coach.grading import self_grading_warning
from coach.judging import open_judge
from coach.logs import MetricsLog, episode_metrics
from coach.replay import Replay
from coach.runs import SUMMARY_VERSION, Run
from coach.samplers import Samplers
from coach.schema import SSMA, Recipe
from coach.scores import write_scores
from coach.settings import dotted
from coach.tasks import TaskSet
from coach.timing import DEVICE_PHASES, phase_seconds, shares
from coach.watch import RewardWatch
from prm import JudgeError
from prm.llm.meter import METER
from prm.scoring import Rewards
from rollout.errors import DeviceFault
from rollout.pool import Pool, Turn
from rollout.store import read_versioned, write_text
from rollout.types import Candidate, Episode, Group

MAX_FAULTS_IN_A_ROW = 32

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        run: Run,
        agent: Agent,
        pool: Pool,
        prm: Rewards | None,
        samplers: Samplers | None,
    ) -> None:
        self.recipe, self.run, self.agent, self.pool, self.samplers = recipe, run, agent, pool, samplers
        self.tasks = TaskSet(recipe.tasks, pool.templates)
        options = recipe.algorithm
        window = options.replay_window if isinstance(options, SSMA) and options.replay else 0
        self.replay = Replay(run.episodes, window, self._earns_credit)
        self.algorithm = build_algorithm(recipe, agent, prm, self.replay)  # first: it may copy the starting policy
        self.watch = RewardWatch(recipe, prm)
        judge, grader = open_judge(recipe.judge, "judge"), open_judge(*recipe.grading)
        self.collector = Collector(recipe, pool, self.tasks, run.episodes, self._act, judge)
        self.evaluate = partial(
            evaluate_policy, agent, pool, self.tasks, episodes=recipe.eval.episodes, seed=recipe.seed, review=grader
        )
        self.measure = partial(self.evaluate, decoding=recipe.eval.decoding, best_of=recipe.eval.best_of)
        self.audit = None
        if isinstance(options, SSMA) and recipe.audit.screens:
            self.audit = CriticAudit(recipe, options, agent, prm, pool, self.tasks, judge)
        if recipe.critic.warmup and recipe.is_rl and "critic" in agent.learners:
            log.info(
                "The critic warms up alone: candidates are scored, and the actor learns, from iteration %d.",
                recipe.critic.warmup + 1,
            )
        self.progress, self.saved = resume(run.latest(), agent.learners)
        summary = read_versioned(run.summary_file, SUMMARY_VERSION) if run.summary_file.exists() else {}
        # An iteration that was stopped has no checkpoint, but what it spent is spent.
        METER.add(Counter(self.progress.judge_usage) | Counter(summary.get("judge_usage")))
        self.last_fault = ""
        self.earlier_faults = Counter(self.progress.faults)
        for batch in run.episodes.begun():
            if batch <= self.saved:
                run.episodes.seal(batch)
            elif recipe.collection.lockstep:  # it will be played again, exactly
                run.episodes.delete(batch)
        self.stored = {batch: run.episodes.size(batch) for batch in run.episodes.batches() if batch <= self.saved}

    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        """Trains until the budget is spent or `should_stop`, and returns the summary."""
        if self._spent() and self.run.summary_file.exists():
            summary = read_versioned(self.run.summary_file, SUMMARY_VERSION)
            if summary["finished"] and summary["iteration"] == self.progress.iteration:
                return summary
        try:
            self._loop(should_stop)
            self._save()
            tests = self._spent() and self.recipe.eval.episodes and self.recipe.eval.tests != "none"
            end = self.measure("test") if tests else None
        except (DeviceFault, JudgeError):
            if self.saved >= 0:
                self._save()
                self._summarise(False, None)
            raise
        return self._summarise(self._spent(), end)

    def _loop(self, should_stop: Callable[[], bool]) -> None:
        recipe, progress = self.recipe, self.progress
        bar = tqdm(total=recipe.budget.iterations, initial=progress.iteration, desc=recipe.algorithm.name)
        with closing(MetricsLog(self.run.folder, self.saved + 1)) as metrics_log, bar, logging_redirect_tqdm():
            if self.saved < 0:
                bar.set_postfix_str("measuring the starting policy" if recipe.eval.episodes else "")
                metrics_log.write(self._measure_start())
                self._save()
            latest: Metrics = {}
            while not (self._spent() or should_stop()) and (metrics := self._iterate(should_stop)):
                try:
                    if progress.iteration % recipe.eval.every == 0 or self._spent():
                        metrics |= self._validate()
                    if self.audit and (progress.iteration % recipe.audit.every == 0 or self._spent()):
                        metrics |= self.audit()
                finally:  # the update is done even if the devices go during validation
                    metrics_log.write(metrics | _judge_metrics())
                progress.hacking = self.watch.look_for_hacking(metrics_log.recent) or progress.hacking
                due = progress.iteration % recipe.storage.checkpoint_every == 0
                if due or progress.best_iteration == progress.iteration:
                    self._save()
                latest |= metrics
                bar.set_postfix_str(_status(latest), refresh=False)
                bar.update()
                if progress.faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
                    count = progress.faults_in_a_row
                    raise DeviceFault(f"the last {count} episodes all faulted: {self.last_fault}. Repair it")
                self.watch.check()

    def _act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        candidates = self.algorithm.act(turns)
        self.watch.prefetch(list(map(Group, [turn.state for turn in turns], candidates)), self.agent.policy.version)
        return candidates

    def _iterate(self, should_stop: Callable[[], bool]) -> Metrics | None:
        progress, started = self.progress, time.perf_counter()
        METER.check()
        self._publish()
        if (played := self.collector.collect(progress.iteration + 1, should_stop)) is None:
            return None
        progress.iteration += 1
        episodes = [episode for tries in played for episode in tries]
        self._store(episodes)
        metrics = episode_metrics(episodes, self.agent.policy.version)
        credited = {line: episode for line, episode in enumerate(episodes) if self._earns_credit(episode)}
        with self.agent.stopwatch.phase("update"):
            update = self.algorithm.update(list(credited.values()), progress.iteration)
        with self.agent.stopwatch.phase("scoring"):
            metrics |= self.watch.end_iteration(list(credited.values()), progress.iteration)
        if update.scores and progress.iteration in self.stored:
            steps = iter(update.scores)
            by_line = {line: list(islice(steps, len(episode.steps))) for line, episode in credited.items()}
            write_scores(self.run.episodes, progress.iteration, by_line)

        progress.seconds += time.perf_counter() - started
        progress.fresh_candidates += update.fresh_candidates
        self._count(played, episodes)
        return self._counters() | metrics | update.metrics

    def _publish(self) -> None:
        """Sampling that overlaps an update needs weights of its own, or it would read half-written ones."""
        agent = self.agent
        agent.policy.version = self.progress.iteration
        if self.samplers:
            self.samplers.publish(agent.policy)
        agent.sampler = self.samplers or (agent.policy.sampling_copy() if self.recipe.collection.lead else agent.policy)

    def _earns_credit(self, episode: Episode) -> bool:
        return episode.outcome is not None and (self.recipe.tasks.credit_solved or not episode.outcome.solved_at_reset)

    def _count(self, played: Sequence[Tries], episodes: Sequence[Episode]) -> None:
        progress = self.progress
        for episode in episodes:
            progress.device_steps += episode.device_steps
            progress.device_resets += 1
            progress.device_seconds += sum(episode.seconds.get(phase, 0) for phase in DEVICE_PHASES)
            progress.candidates += sum(len(step.candidates) for step in episode.steps)
        for tries in played:
            progress.faults_in_a_row = 0 if tries[-1].outcome else progress.faults_in_a_row + 1
            self.last_fault = tries[-1].fault
        devices = len({episode.device for episode in episodes}) if self.pool.lockstep else len(self.pool.health)
        for phase, seconds in phase_seconds(episodes, devices, self.agent.stopwatch.take()).items():
            progress.phase_seconds[phase] = progress.phase_seconds.get(phase, 0) + seconds

    def _measure_start(self) -> Metrics:
        if self.recipe.eval.episodes and self.recipe.eval.tests == "both":
            # Both decodings, so that a policy which merely sharpens shows no gain.
            self.progress.start = {
                decoding: self.evaluate("test", decoding=decoding) for decoding in ("greedy", "sampled")
            }
        return self._counters() | self._validate() | (self.audit() if self.audit else {})

    def _validate(self) -> Metrics:
        if not self.recipe.eval.episodes:
            return {}
        report, progress = self.measure("validation"), self.progress
        metrics = {
            f"eval/{name}": report[name] for name in ("success", "episodes", "faults") if report[name] is not None
        }
        if report["episodes"] and (progress.best_success is None or report["success"] > progress.best_success):
            progress.best_iteration, progress.best_success = progress.iteration, report["success"]
        return metrics

    def _counters(self) -> Metrics:
        names = ("iteration", "seconds", "device_steps", "device_resets", "device_seconds", "candidates")
        return (
            {name: getattr(self.progress, name) for name in names}
            | {"candidates/fresh": self.progress.fresh_candidates}
            | {f"seconds/{phase}": seconds for phase, seconds in self.progress.phase_seconds.items()}
            | {f"faults/{device}": count for device, count in self._faults().items()}
            | {"pool/in_service": sum(not health.quarantined for health in self.pool.health.values())}
        )

    def _faults(self) -> dict[str, int]:
        return dict(self.earlier_faults + self.pool.faults())

    def _spent(self) -> bool:
        budget, progress = self.recipe.budget, self.progress
        out_of_steps = budget.device_steps is not None and progress.device_steps >= budget.device_steps
        on_target = budget.success is not None and (progress.best_success or 0) >= budget.success
        return progress.iteration >= budget.iterations or out_of_steps or on_target

    def _store(self, episodes: Sequence[Episode]) -> None:
        if self.recipe.storage.episodes_gb or self.replay.window or not self.recipe.collection.lockstep:
            self.run.episodes.write(self.progress.iteration, episodes)
            self.stored[self.progress.iteration] = self.run.episodes.size(self.progress.iteration)

    def _save(self) -> None:
        if self.saved == self.progress.iteration:
            return
        storage, self.progress.faults = self.recipe.storage, self._faults()
        self.progress.judge_usage = METER.read()
        save_checkpoint(self.run.checkpoints, self.progress, self.agent.learners, storage.keep_checkpoints)
        for batch in range(self.saved + 1, self.progress.iteration + 1):
            self.run.episodes.seal(batch)
        self.saved = self.progress.iteration
        excess = sum(self.stored.values()) - storage.episodes_gb * 1e9
        for batch in [batch for batch in self.stored if batch <= self.saved - self.replay.window]:
            if excess > 0:
                excess -= self.stored.pop(batch)
                self.run.episodes.delete(batch)

    def _summarise(self, finished: bool, end: dict[str, Any] | None) -> dict[str, Any]:
        summary = {"version": SUMMARY_VERSION, "finished": finished, **vars(self.progress), "end": end}
        summary |= {"faults": self._faults(), "time_share": shares(self.progress.phase_seconds)}
        summary["judge_usage"] = METER.read()
        warnings = [summary.pop("hacking"), self_grading_warning(dotted(self.recipe.model_dump()))]
        summary["warnings"] = list(filter(None, warnings))
        del summary["faults_in_a_row"]
        write_text(self.run.summary_file, json.dumps(summary, indent=2) + "\n")
        return summary


def _judge_metrics() -> Metrics:
    return {f"judge/{name}": amount for name, amount in METER.read().items()}


def _status(metrics: Metrics) -> str:
    success = [
        f"{kind} success {metrics[f'{kind}/success']:.0%}" for kind in ("train", "eval") if f"{kind}/success" in metrics
    ]
    return ", ".join([*success, f"device steps {metrics['device_steps']}"])
