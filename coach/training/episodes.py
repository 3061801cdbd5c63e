"""Batches of episodes, played on the devices: their storage, their counts and their failures."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from coach.agent.agent import Agent
from coach.algorithms.base import Update
from coach.collection.blaming import blame_policy
from coach.collection.collector import Collector
from coach.collection.fleet import Tries
from coach.config.fields import dotted
from coach.config.rewards import self_grading_warning
from coach.distributed.sharing import SharedMeter
from coach.storage.archive import Archive
from coach.storage.metrics import episode_metrics, invalid_replies
from coach.tasks.curriculum import share_spent
from coach.timing import DEVICE_PHASES, phase_seconds, shares
from coach.training.credit import earns_credit, with_partial_credit
from coach.training.idling import Idling
from coach.training.loop import BatchSource
from coach.training.state import RunState
from prm.monitor import RewardMonitor
from rollout.errors import DeviceFault
from rollout.types import Episode, Metrics

MAX_FAULTS_IN_A_ROW = 32
_COUNTERS = ("device_resets", "device_seconds", "candidates")
_NOT_SUMMARISED = (
    "faults_in_a_row",
    "hacking",
    "memory",
    "row",
    "stalled",
    "start_owed",
    "told_of_idling",
    "wall_seconds",
)


class EpisodeSource(BatchSource):
    def __init__(
        self,
        state: RunState,
        agent: Agent,
        collector: Collector,
        archive: Archive,
        meter: SharedMeter,
        monitor: RewardMonitor | None,
    ) -> None:
        super().__init__(state)
        self.agent, self.collector, self.archive, self.meter, self.monitor = agent, collector, archive, meter, monitor
        self.fleet, self.ranks = collector.fleet, agent.ranks
        self.earlier_faults, self.last_fault = Counter(self.progress.faults), ""
        self._idling = Idling(self.recipe, self.progress)
        self._played: list[Tries] = []
        self._controls: list[Episode] = []
        self._credited: dict[int, Episode] = {}  # by line in the iteration's file

    def next_batch(self, iteration: int, should_stop: Callable[[], bool]) -> list[Episode] | None:
        agent = self.agent
        self.ranks.each(self.fleet.meter.check)
        with agent.gathered("actor"):
            agent.policy.version = iteration - 1
            with agent.stopwatch.phase("sampling"):
                agent.sampling.publish()
            if (played := self.collector.collect(iteration, should_stop)) is None:
                return None
        played, self._controls = blame_policy(self.fleet, played)
        episodes = list(chain(*played))
        if self.ranks.size > 1:
            agent.sharing.homes = {s.state: self.fleet.owners.get(e.device, 0) for e in episodes for s in e.steps}
        self.ranks.once(partial(self.archive.store, iteration, episodes))
        self._played = played
        self._credited = {line: each for line, each in enumerate(episodes) if earns_credit(self.recipe, each)}
        return [with_partial_credit(self.recipe, episode) for episode in self._credited.values()]

    def account(self, update: Update) -> Metrics:
        progress, credited = self.progress, list(self._credited.values())
        episodes, limit = list(chain(*self._played)), self.recipe.collection.max_tokens
        metrics = episode_metrics(episodes, self.agent.policy.version, len(self._played), limit)
        self.state.invalid = invalid_replies(credited)
        unsolved = [tries[-1] for tries in self._played if not tries[-1].outcome]
        metrics |= self.monitor.end_iteration(credited, progress.iteration) if self.monitor else {}
        verdicts = self.monitor.verdicts if self.monitor else []
        self.ranks.once(partial(self.archive.annotate, progress.iteration, self._credited, update.scores, verdicts))
        self.meter.read()
        progress.fresh_candidates += update.fresh_candidates
        self._count(self._played)
        self._time(update)
        # Their screenshots must not stay in memory through the next collection.
        self._played, self._controls, self._credited = [], [], {}
        spent = share_spent(self.recipe.budget, progress.iteration, progress.device_steps, progress.wall_seconds)
        metrics |= self.collector.curriculum.observe(credited + unsolved, progress.iteration, spent)
        return metrics | self.agent.sampling.metrics

    def counters(self) -> Metrics:
        return (
            super().counters()
            | {name: getattr(self.progress, name) for name in _COUNTERS}
            | {"candidates/fresh": self.progress.fresh_candidates}
            | {f"seconds/{phase}": seconds for phase, seconds in self.progress.phase_seconds.items()}
            | {f"faults/{device}": count for device, count in self._faults().items()}
            | {"pool/in_service": self.fleet.in_service()}
        )

    def record(self, metrics: Metrics) -> None:
        progress = self.progress
        if self.monitor:
            progress.hacking = self.monitor.look_for_hacking([*self.state.recent, metrics]) or progress.hacking
        self._note_usage()
        self.state.record(metrics | {f"judge/{name}": amount for name, amount in progress.judge_usage.items()})
        self._make_room()

    def save(self) -> None:
        self._note_usage()
        self.state.save()
        self._make_room()

    def check(self) -> None:
        if (count := self.progress.faults_in_a_row) >= MAX_FAULTS_IN_A_ROW:
            raise self.ranks.agree(DeviceFault(f"the last {count} episodes all faulted: {self.last_fault}. Repair it"))
        if self.monitor:
            self.ranks.each(self.monitor.check)
        if not self.state.spent:
            self.ranks.once(self.archive.check)

    def summary(self, finished: bool) -> dict[str, Any]:
        self._note_usage()
        figures = {name: value for name, value in vars(self.progress).items() if name not in _NOT_SUMMARISED}
        warnings = [self.progress.hacking, self_grading_warning(dotted(self.recipe.model_dump()))]
        if finished and (count := self.progress.faults_in_a_row) >= self.recipe.collection.episodes:
            warnings.append(
                f"The last {count} episodes all faulted, so nothing was learnt from them. {self.last_fault}"
            )
        return figures | {"time_share": shares(self.progress.phase_seconds), "warnings": list(filter(None, warnings))}

    def _count(self, played: Sequence[Tries]) -> None:
        progress, episodes = self.progress, [*chain(*played), *self._controls]
        for episode in episodes:
            progress.device_steps += episode.device_steps
            progress.device_resets += 1
            progress.device_seconds += sum(episode.seconds.get(phase, 0) for phase in DEVICE_PHASES)
            progress.candidates += sum(len(step.candidates) for step in episode.steps)
        for tries in played:
            progress.faults_in_a_row = 0 if tries[-1].outcome else progress.faults_in_a_row + 1
            self.last_fault = tries[-1].fault

    def _time(self, update: Update) -> None:
        progress, episodes = self.progress, [*chain(*self._played), *self._controls]
        devices = {episode.device for episode in episodes} if self.recipe.collection.lockstep else self.fleet.owners
        trainer = self.agent.stopwatch.take()
        phases = phase_seconds(episodes, len(devices), trainer)
        for phase, seconds in phases.items():
            progress.phase_seconds[phase] = progress.phase_seconds.get(phase, 0) + seconds
        played = sum(len(episode.steps) for episode in self._credited.values())
        self._idling.observe(played, update.fresh_candidates, sum(phases[phase] for phase in DEVICE_PHASES), trainer)

    def _make_room(self) -> None:
        self.ranks.once(partial(self.archive.make_room, self.state.saved, self.state.spent))

    def _faults(self) -> dict[str, int]:
        return dict(self.earlier_faults + self.fleet.faults())

    def _note_usage(self) -> None:
        self.progress.faults, self.progress.judge_usage = self._faults(), self.meter.read()
