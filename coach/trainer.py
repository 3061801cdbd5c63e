"""The loop around every algorithm: collection, budget, evaluation, checkpoints and logging."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from coach.agent import Agent
from coach.algorithms import build_algorithm
from coach.algorithms.base import Update
from coach.archive import Archive
from coach.audit import CriticAudit
from coach.books import Books
from coach.cluster.fleet import Fleet, Tries
from coach.cluster.sharing import SharedMeter, SharedRewards
from coach.collector import Collector
from coach.curriculum import Syllabus, share_spent
from coach.engine import Metrics
from coach.evaluation import evaluate_policy
from coach.grading import self_grading_warning
from coach.journal import Journal
from coach.judging import Review, open_judge
from coach.logs import episode_metrics
from coach.replay import Replay
from coach.runs import Run
from coach.samplers import Samplers
from coach.schema import SSMA, Recipe
from coach.settings import dotted
from coach.tallies import Report
from coach.tasks import Part, TaskSet
from coach.timing import DEVICE_PHASES, phase_seconds, shares
from coach.watch import RewardWatch
from prm import JudgeError
from prm.llm.meter import METER
from prm.scoring import Rewards
from rollout.errors import DeviceFault
from rollout.pool import Turn
from rollout.types import Candidate, Episode, Group

MAX_FAULTS_IN_A_ROW = 32
_NOT_SUMMARISED = ("faults_in_a_row", "hacking", "memory", "row")

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        run: Run,
        agent: Agent,
        fleet: Fleet,
        tasks: TaskSet,
        rewards: Rewards | None,
        samplers: Samplers | None,
    ) -> None:
        self.recipe, self.run, self.agent, self.samplers, self.ranks = recipe, run, agent, samplers, agent.ranks
        self.fleet, self.tasks, self.journal = fleet, tasks, Journal(run.journal, self.ranks)
        prm = SharedRewards(rewards, agent.sharing) if rewards else None
        options, window = recipe.algorithm, recipe.replay_window
        self.replay = Replay(run.episodes, window, self._earns_credit)
        reference = agent.snapshot() if recipe.is_rl else None  # before the books load a checkpoint
        self.books = Books(recipe, run, agent)
        self.progress = self.books.progress
        self.algorithm = build_algorithm(recipe, agent, reference, prm, self.replay, self.progress.memory)
        self.watch = RewardWatch(recipe, prm)
        judge, self.grader = open_judge(recipe.judge, "judge"), open_judge(*recipe.grading)
        self.syllabus = Syllabus(recipe.curriculum, tasks.templates(tasks.train), recipe.seed, self.progress.curriculum)
        actor = agent.grounding.executing(self._act)
        self.collector = Collector(
            recipe, fleet, tasks, self.syllabus, run.episodes, actor, partial(self._judge, judge)
        )
        self.audit = None
        if isinstance(options, SSMA) and recipe.audit.screens and self.ranks.leads:
            self.audit = CriticAudit(recipe, options, agent, rewards, fleet.pool, self.tasks, judge)
        if recipe.critic.warmup and recipe.is_rl and "critic" in agent.learners:
            log.info(
                "The critic warms up alone: candidates are scored, and the actor learns, from iteration %d.",
                recipe.critic.warmup + 1,
            )
        # An iteration that was stopped has no checkpoint, but what it spent is spent.
        spent = Counter(self.progress.judge_usage) | Counter(self.books.summary.get("judge_usage"))
        self.meter = SharedMeter(self.ranks, spent)
        self.last_fault = ""
        self.earlier_faults = Counter(self.progress.faults)
        self.archive = Archive(recipe, run.episodes, window, always=self.collector.stores)
        self.ranks.once(partial(self.archive.tidy, self.books.saved))

    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]:
        """Trains until the budget is spent or `should_stop`, and returns the summary."""
        if self._spent() and self.books.is_closed:
            return self.books.summary
        try:
            self._loop(should_stop)
            self._save()
            tests = self._spent() and self.recipe.eval.episodes and self.recipe.eval.tests != "none"
            end = self._evaluate("test") if tests else None
        except (DeviceFault, JudgeError):
            if not self.books.is_new:
                self._save()
                self._summarise(False, None)
            raise
        summary = self._summarise(self._spent(), end)
        self.journal.clear()
        return summary

    def _loop(self, should_stop: Callable[[], bool]) -> None:
        recipe, progress, ranks, latest = self.recipe, self.progress, self.ranks, Metrics()
        with self.books.open() as bar:
            if self.books.is_new:
                bar.set_postfix_str("measuring the starting policy" if recipe.eval.episodes else "")
                self._enter(self._measure_start())
            while not (self._spent() or any(ranks.gather(should_stop()))) and (metrics := self._iterate(should_stop)):
                try:
                    if progress.iteration % recipe.eval.every == 0 or self._spent():
                        metrics |= self._validate()
                    if progress.iteration % recipe.audit.every == 0 or self._spent():
                        metrics |= self._audit()
                except (DeviceFault, JudgeError):  # the update is done even if the devices go during validation
                    self._enter(metrics | _judge_metrics())
                    raise
                progress.hacking = self.watch.look_for_hacking([*self.books.recent, metrics]) or progress.hacking
                self._enter(metrics | _judge_metrics())
                latest |= metrics
                bar.set_postfix_str(_status(latest), refresh=False)
                bar.update()
                if (count := progress.faults_in_a_row) >= MAX_FAULTS_IN_A_ROW:
                    raise ranks.agree(
                        DeviceFault(f"the last {count} episodes all faulted: {self.last_fault}. Repair it")
                    )
                ranks.each(self.watch.check)

    def _act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        candidates = self.algorithm.act(turns)
        self.watch.prefetch(list(map(Group, [turn.state for turn in turns], candidates)), self.agent.policy.version)
        return candidates

    def _judge(self, judge: Review, tries: Tries) -> Tries:
        tries = judge(tries)
        self.watch.prefetch_reviews(list(filter(self._earns_credit, tries)), self.agent.policy.version)
        return tries

    def _iterate(self, should_stop: Callable[[], bool]) -> Metrics | None:
        progress, started = self.progress, time.perf_counter()
        self.ranks.each(METER.check)
        with self.agent.whole("actor"):
            self._publish()
            if (played := self.collector.collect(progress.iteration + 1, should_stop)) is None:
                return None
        progress.iteration += 1
        episodes = [episode for tries in played for episode in tries]
        if self.ranks.size > 1:
            owners = self.fleet.owners
            self.agent.sharing.homes = {s.state: owners.get(e.device, 0) for e in episodes for s in e.steps}
        self.ranks.once(partial(self.archive.store, progress.iteration, episodes))
        metrics = episode_metrics(episodes, self.agent.policy.version)
        credited = {line: episode for line, episode in enumerate(episodes) if self._earns_credit(episode)}
        with self.agent.stopwatch.phase("update"):
            learns = credited or not self.recipe.is_rl  # the others have what they gathered while playing
            update = self.algorithm.update(list(credited.values()), progress.iteration) if learns else Update({})
        with self.agent.stopwatch.phase("scoring"):
            metrics |= self.watch.end_iteration(list(credited.values()), progress.iteration)
        self.ranks.once(
            partial(self.archive.annotate, progress.iteration, credited, update.scores, self.watch.verdicts)
        )
        self.meter.read()

        progress.seconds += time.perf_counter() - started
        progress.fresh_candidates += update.fresh_candidates
        self._count(played, episodes)
        spent = share_spent(self.recipe.budget, progress.iteration, progress.device_steps)
        metrics |= self.syllabus.observe(list(credited.values()), progress.iteration, spent)
        return self._counters() | metrics | update.metrics | (self.agent.servers.metrics if self.agent.servers else {})

    def _publish(self) -> None:
        """Sampling that overlaps an update needs weights of its own, or it would read half-written ones."""
        agent = self.agent
        agent.policy.version = self.progress.iteration
        if agent.servers:
            with agent.stopwatch.phase("sampling"):
                agent.sampler = agent.servers.current(agent)
        elif self.samplers:
            self.samplers.publish(agent.policy)
            agent.sampler = self.samplers
        else:
            agent.sampler = agent.policy.sampling_copy() if self.recipe.collection.lead else agent.policy

    def _evaluate(self, part: Part, decoding: str | None = None) -> Report:
        """Without `decoding`, as the recipe says."""
        options, journal = self.recipe.eval, self.journal.of(self.progress.iteration) if part == "test" else None
        if decoding:
            attempts = options.attempts if decoding == "sampled" else 1
            options = options.model_copy(update={"decoding": decoding, "best_of": 1, "attempts": attempts})
        with self.agent.whole("actor", *["critic"] * (options.best_of > 1)):
            return evaluate_policy(
                self.agent, self.fleet, self.tasks, part, options, self.recipe.seed, self.grader, journal
            )

    def _audit(self) -> Metrics:
        if not self.recipe.audit.screens:
            return {}
        with self.agent.whole("actor", "critic"):
            return self.ranks.once(lambda: self.audit() if self.audit else {})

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
        devices = (
            len({episode.device for episode in episodes}) if self.recipe.collection.lockstep else len(self.fleet.owners)
        )
        for phase, seconds in phase_seconds(episodes, devices, self.agent.stopwatch.take()).items():
            progress.phase_seconds[phase] = progress.phase_seconds.get(phase, 0) + seconds

    def _measure_start(self) -> Metrics:
        if self.recipe.eval.episodes and self.recipe.eval.tests == "both":
            # Both decodings, so that a policy which merely sharpens shows no gain.
            self.progress.start = {decoding: self._evaluate("test", decoding) for decoding in ("greedy", "sampled")}
        return self._counters() | self._validate() | self._audit()

    def _validate(self) -> Metrics:
        if not self.recipe.eval.episodes:
            return {}
        report, progress = self._evaluate("validation"), self.progress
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
            | {"pool/in_service": self.fleet.in_service()}
        )

    def _faults(self) -> dict[str, int]:
        return dict(self.earlier_faults + self.fleet.faults())

    def _spent(self) -> bool:
        budget, progress = self.recipe.budget, self.progress
        out_of_steps = budget.device_steps is not None and progress.device_steps >= budget.device_steps
        on_target = budget.success is not None and (progress.best_success or 0) >= budget.success
        return progress.iteration >= budget.iterations or out_of_steps or on_target

    def _enter(self, metrics: Metrics) -> None:
        self._note_usage()
        self.books.enter(metrics, save=self.progress.best_iteration == self.progress.iteration)
        self.ranks.once(partial(self.archive.make_room, self.books.saved))

    def _save(self) -> None:
        self._note_usage()
        self.books.save()
        self.ranks.once(partial(self.archive.make_room, self.books.saved))

    def _note_usage(self) -> None:
        self.progress.faults, self.progress.judge_usage = self._faults(), self.meter.read()

    def _summarise(self, finished: bool, end: Report | None) -> dict[str, Any]:
        self._note_usage()
        figures = {name: value for name, value in vars(self.progress).items() if name not in _NOT_SUMMARISED}
        warnings = [self.progress.hacking, self_grading_warning(dotted(self.recipe.model_dump()))]
        if finished and (count := self.progress.faults_in_a_row) >= self.recipe.collection.episodes:
            warnings.append(
                f"The last {count} episodes all faulted, so nothing was learnt from them. {self.last_fault}"
            )
        figures |= {
            "end": end,
            "time_share": shares(self.progress.phase_seconds),
            "warnings": list(filter(None, warnings)),
        }
        return self.books.summarise(finished, figures)


def _judge_metrics() -> Metrics:
    return {f"judge/{name}": amount for name, amount in METER.read().items()}


def _status(metrics: Metrics) -> str:
    success = [
        f"{kind} success {metrics[f'{kind}/success']:.0%}" for kind in ("train", "eval") if f"{kind}/success" in metrics
    ]
    return ", ".join([*success, f"device steps {metrics['device_steps']}"])
