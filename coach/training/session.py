"""Builds a run's parts from its recipe, and hands them to the loop."""

import logging
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from coach.agent.agent import Agent
from coach.agent.building import build_agent
from coach.agent.rewards import build_rewards
from coach.agent.sampling import ServerSampling
from coach.algorithms.base import Algorithm, build_algorithm
from coach.algorithms.candidates import Replay
from coach.algorithms.studying import start_from_labels
from coach.collection.asking import ask_fleet, pool_vocabulary
from coach.collection.backlog import Backlog
from coach.collection.collector import Collector
from coach.collection.devices import open_pool, training_needs_elements
from coach.collection.fleet import Fleet, Tries
from coach.collection.journal import Journal
from coach.collection.judging import open_judge, open_user
from coach.config.needs import DemonstratedSteps, LabelledEpisodes
from coach.config.schema import Recipe
from coach.datasets.demonstrations import DemonstrationSet, open_demonstrations, to_imitate
from coach.datasets.examples import Example, examples, spill
from coach.datasets.labels import first_labels, label_words, open_training_labels
from coach.datasets.runs import to_keep
from coach.distributed.ranks import Ranks
from coach.distributed.sharing import SharedMeter, SharedRewards
from coach.evaluation.audit import CriticAudit
from coach.evaluation.history import trained_under_guard
from coach.sglang.sampler import open_sglang
from coach.storage.archive import Archive
from coach.storage.inputs import record_inputs
from coach.storage.runs import Run
from coach.storage.starting import place_model
from coach.tasks.curriculum import Curriculum
from coach.tasks.drawing import open_tasks
from coach.tasks.taskset import TaskSet
from coach.training.credit import earns_credit, with_partial_credit
from coach.training.episodes import EpisodeSource
from coach.training.evaluators import DeviceEvaluator, Evaluator, StepEvaluator
from coach.training.loop import BatchSource, train
from coach.training.offline import LabelSetSource, StepSource, trainable_steps
from coach.training.start import Start
from coach.training.state import RunState
from prm.labels import LabelSet
from prm.learned import LearnedPRM
from prm.monitor import RewardMonitor
from prm.scoring import PRMPart
from rollout.data import Demonstration
from rollout.llm.meter import Meter
from rollout.pool import Turn
from rollout.types import Candidate, Group, Template

SERVER_BATCHES = 64  # that may wait for a server at once, so that no screen waits for another's reply

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    opened: float  # by `time.monotonic`
    recipe: Recipe
    run: Run
    agent: Agent  # with the starting weights, until training begins
    feed: Callable[[RunState, Algorithm], tuple[BatchSource, Evaluator]]
    fleet: Fleet | None = None
    rewards: SharedRewards | None = None
    shown: Sequence[Example] = ()
    kept: Sequence[Example] = ()

    def train(self, should_stop: Callable[[], bool], on_start: Callable[[], None] | None = None) -> dict[str, Any]:
        """`on_start` is called when the starting policy is measured, and the agent has its weights again."""
        recipe, agent, needs = self.recipe, self.agent, self.recipe.needs
        penalised = recipe.actor.kl and (needs.online_rl or recipe.on_steps)
        reference = agent.probes.reader.reference if agent.probes else None
        if not reference and (penalised or recipe.audit.screens):
            reference = agent.reference()  # before a checkpoint is loaded
        state = RunState(recipe, self.run, agent, self.opened)
        start = Start(state, on_start)
        start.note_what_is_owed()
        if state.is_finished:
            _tell_of_hours(state)
            return state.summary
        replay = Replay(
            self.run.episodes, needs.replay_window, partial(earns_credit, recipe), partial(with_partial_credit, recipe)
        )
        start.keep_weights()
        state.restore()
        if state.is_new and agent.probes and recipe.prm.labels:
            start_from_labels(agent, labelled := first_labels(recipe, agent.backbone))
            log.info("The PRM starts from %d labels.", sum(len(step.labels) for own in labelled for step in own))
        if state.first_of_method and not state.spent:
            log.warning("SSMA has changed since this run began. It goes on by today's method: see the changelog.")
        algorithm = build_algorithm(
            recipe, agent, reference, self.rewards, replay, state.progress.memory, self.shown, self.kept
        )
        source, evaluator = self.feed(state, algorithm)
        summary = train(source, algorithm, evaluator, start, should_stop)
        Journal(self.run.journal, agent.ranks).clear()
        _tell_of_hours(state)
        return summary


def _tell_of_hours(state: RunState) -> None:
    if state.recipe.budget.share_of_time(used := state.progress.wall_seconds) >= 1:
        log.info("The run has used %.3g hours. To train on, set budget.hours above that.", used / 3600)


@contextmanager
def open_session(
    recipe: Recipe,
    run: Run,
    start: str,
    plugins: list[PRMPart],
    ranks: Ranks,
    meter: Meter,
    kept: Sequence[Demonstration] = (),
    accept: bool = False,
) -> Iterator[Session]:
    """`start` is the model that a new run begins from, and `kept` what it may replay of earlier stages."""
    kept = [*kept, *ranks.together(lambda: to_keep(map(Path, recipe.data.keep)))]

    def start_agent(
        vocabulary: Callable[[], Sequence[str]], templates: Sequence[Template] = (), used: Sequence[str] = ()
    ) -> Agent:
        ranks.once(lambda: None if run.own_model.is_dir() else place_model(recipe, start, vocabulary, run.own_model))
        agent = build_agent(recipe, run.model(recipe), ranks=ranks)
        ranks.once(
            partial(record_inputs, recipe, run, accept, templates, used)
        )  # after loading, which fetches a hub model
        for learner in agent.learners.values():
            stack.callback(learner.optimizer.close)
        if not recipe.sglang.used:
            return agent
        with agent.gathered("actor"):
            servers = stack.enter_context(open_sglang(recipe, run.folder, agent.policy, ranks))
        return replace(agent, sampling=ServerSampling(agent.policy, agent.learners.get("actor"), servers))

    session = partial(Session, time.monotonic(), recipe, run)
    if checkpoint := run.latest():
        log.info("Resuming from %s", checkpoint)
    with ExitStack() as stack:
        if isinstance(wanted := recipe.needs.offline, LabelledEpisodes):
            sets = open_training_labels(wanted)
            yield session(start_agent(partial(label_words, sets)), partial(_feed_labels, wanted, sets))
        elif wanted:
            data = stack.enter_context(open_demonstrations(recipe, run.split_file, ranks))
            agent, scratch = start_agent(data.vocabulary), stack.enter_context(open_scratch(run, ranks))
            yield session(agent, partial(_feed_steps, wanted, data, kept, scratch))
        else:
            batches = SERVER_BATCHES if recipe.sglang.used or recipe.served else 1
            elements = training_needs_elements(recipe, plugins)
            lockstep, user = recipe.collection.lockstep, open_user(recipe.user)
            pool = stack.enter_context(
                open_pool(recipe.device, ranks=ranks, lockstep=lockstep, samplers=batches, elements=elements, user=user)
            )
            fleet = Fleet(pool, ranks, meter)
            ask = partial(ask_fleet, fleet, Journal(run.journal, ranks).of("split"))
            tasks = open_tasks(recipe, pool.templates, ask, run.split_file, ranks)
            agent = start_agent(partial(pool_vocabulary, pool), pool.templates, [*tasks.train, *tasks.eval])
            tasks.guarded = ranks.once(partial(trained_under_guard, run, pool.templates))
            learned = LearnedPRM(agent.scorers["prm"]) if recipe.uses_learned_prm else None
            local = build_rewards(recipe, plugins, learned, agent.probes) if recipe.needs.online_rl else None
            rewards = SharedRewards(local, agent.sharing, agent.stopwatch) if local else None
            shown = _shown(recipe, agent, stack.enter_context(open_scratch(run, ranks))) if recipe.data.train else []
            feed = partial(_feed_episodes, fleet, tasks, rewards)
            yield session(agent, feed, fleet, rewards, shown, _in_steps(kept, agent))


def _shown(recipe: Recipe, agent: Agent, scratch: Path) -> list[Example]:
    demonstrations = agent.ranks.together(lambda: spill(to_imitate(recipe).train(), scratch))
    return agent.ranks.together(lambda: trainable_steps(demonstrations, agent.backbone, recipe.format.name))


def _in_steps(kept: Sequence[Demonstration], agent: Agent) -> list[Example]:
    distinct = {id(each): each for each in kept}  # many are repeats, and tokenising takes time
    steps = {key: examples(each, agent.backbone) for key, each in distinct.items()}
    return [step for each in kept for step in steps[id(each)] if step.chosen.action]


def _feed_episodes(
    fleet: Fleet, tasks: TaskSet, rewards: SharedRewards | None, state: RunState, algorithm: Algorithm
) -> tuple[BatchSource, Evaluator]:
    recipe, run, agent, progress = state.recipe, state.run, algorithm.agent, state.progress
    judge, monitor = open_judge(recipe.judge, "judge"), _monitor(recipe, rewards, fleet.meter)

    def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        candidates = algorithm.act(turns)
        if monitor:
            monitor.prefetch(list(map(Group, [turn.state for turn in turns], candidates)), agent.policy.version)
        return candidates

    def review(tries: Tries) -> Tries:
        tries = judge(tries)
        if monitor:
            monitor.prefetch_reviews([each for each in tries if earns_credit(recipe, each)], agent.policy.version)
        return tries

    if recipe.needs.online_rl and algorithm.warms_up(1):
        first = recipe.critic.warmup + 1
        log.info("The critic warms up alone: candidates are scored, and the actor learns, from iteration %d.", first)
    curriculum = Curriculum(recipe.curriculum, tasks.templates(tasks.train), recipe.seed, progress.curriculum)
    actor, backlog = agent.grounding.executing(act), Backlog(run.journal / "unjudged", agent.ranks)
    collector = Collector(recipe, fleet, tasks, curriculum, run.episodes, actor, review, backlog)
    archive = Archive(recipe, run.episodes, recipe.needs.replay_window, always=collector.stores)
    agent.ranks.once(partial(archive.tidy, state.saved, state.spent))
    # An iteration that was stopped has no checkpoint, but what it spent is spent.
    spent = Counter(progress.judge_usage) | Counter(state.summary.get("judge_usage"))
    source = EpisodeSource(state, agent, collector, archive, SharedMeter(fleet.meter, agent.ranks, spent), monitor)

    audit = None
    if recipe.audit.screens and recipe.needs.ranking and algorithm.reference and agent.ranks.is_main:
        prm = rewards.local if rewards else None
        audit = CriticAudit(recipe, recipe.needs.ranking, agent, algorithm.reference, prm, fleet.pool, tasks, judge)
    grader, journal = open_judge(*recipe.grading), Journal(run.journal, agent.ranks)
    return source, DeviceEvaluator(state, agent, fleet, tasks, grader, audit, journal)


def _monitor(recipe: Recipe, rewards: SharedRewards | None, meter: Meter) -> RewardMonitor | None:
    needs, prm = recipe.needs, recipe.prm
    if rewards and rewards.reviews and not needs.prm_reviews:
        log.warning("The PRM's reviews count for nothing. To use them, set algorithm.prm_weight above 0.")
    if not (rewards and needs.prm_scores):
        return None
    warmup = recipe.critic.warmup if "critic" in needs.trains and not needs.prm_in_warmup else 0
    return RewardMonitor(rewards.local, rewards, meter, needs.prm_reviews, prm.max_unscored, warmup, prm.online_share)


def _feed_steps(
    wanted: DemonstratedSteps,
    data: DemonstrationSet,
    kept: Sequence[Demonstration],
    scratch: Path,
    state: RunState,
    algorithm: Algorithm,
) -> tuple[BatchSource, Evaluator]:
    recipe, agent = state.recipe, algorithm.agent
    tests = agent.ranks.together(lambda: spill(data.test(), scratch)) if state.tests != "none" else []
    shown = agent.ranks.together(lambda: spill(data.train(), scratch))
    own = agent.ranks.together(lambda: trainable_steps(shown, agent.backbone, recipe.format.name))
    return StepSource(state, wanted, own, _in_steps(kept, agent)), StepEvaluator(agent, tests, data.regime)


def _feed_labels(
    wanted: LabelledEpisodes, sets: Sequence[LabelSet], state: RunState, algorithm: Algorithm
) -> tuple[BatchSource, Evaluator]:
    return LabelSetSource(state, wanted.episodes, sets, algorithm.agent.backbone), Evaluator()


@contextmanager
def open_scratch(run: Run, ranks: Ranks) -> Iterator[Path]:
    """This rank's folder for screenshots. It is in the run's, since the system's may be small, or held in memory."""
    parent = run.folder / ".scratch"
    ranks.once(lambda: shutil.rmtree(parent, ignore_errors=True))  # a kill may have left one
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)
    with suppress(OSError):  # another rank is still using it
        parent.rmdir()
