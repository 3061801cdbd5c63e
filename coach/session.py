"""A run's devices, models and rewards, put together and ready to train."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from coach.agent import Agent, Servers, build_agent
from coach.cluster.fleet import Fleet
from coach.devices import open_pool, training_needs_elements
from coach.journal import Journal
from coach.offline import OfflineTrainer, label_words, open_training_labels
from coach.provenance import record_provenance
from coach.ranks import Ranks
from coach.rewards import build_rewards
from coach.runs import Run
from coach.samplers import start_samplers
from coach.schema import OfflinePRM, Recipe
from coach.sglang.sampler import open_sglang
from coach.splits.opening import ask_fleet, open_tasks
from coach.starting import place_model
from coach.steps.sources import open_source
from coach.steps.trainer import StepTrainer
from coach.trainer import Trainer
from coach.users import open_user
from prm.learned import LearnedPRM
from prm.scoring import Part
from rollout.data import Demonstration
from rollout.devices.base import Device, Teacher
from rollout.pool import Pool

SERVER_BATCHES = 64  # that may wait for SGLang at once, so that no screen waits for another's reply

log = logging.getLogger(__name__)


class Trains(Protocol):
    def train(self, should_stop: Callable[[], bool]) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Session:
    agent: Agent  # with the starting weights, until the trainer is built
    fleet: Fleet | None
    trainer: Callable[[], Trains]


@contextmanager
def open_session(
    recipe: Recipe, run: Run, start: str, plugins: list[Part], ranks: Ranks, kept: Sequence[Demonstration] = ()
) -> Iterator[Session]:
    """`start` is the model that a new run begins from."""

    def start_agent(vocabulary: Callable[[], Sequence[str]]) -> Agent:
        ranks.once(lambda: None if run.own_model.is_dir() else place_model(recipe, start, vocabulary, run.own_model))
        agent = build_agent(recipe, run.model(recipe), ranks=ranks)
        ranks.once(lambda: record_provenance(run, run.model(recipe)))  # after loading, which fetches a hub model
        for learner in agent.learners.values():
            stack.callback(learner.optimizer.close)
        if recipe.sglang.used:
            with agent.whole("actor"):
                agent.servers = Servers(stack.enter_context(open_sglang(recipe, run, agent.policy, ranks)))
        return agent

    if checkpoint := run.latest():
        log.info("Resuming from %s", checkpoint)
    with ExitStack() as stack:
        if isinstance(recipe.algorithm, OfflinePRM):
            labels = open_training_labels(recipe.algorithm)
            agent = start_agent(partial(label_words, labels))
            yield Session(agent, None, partial(OfflineTrainer, recipe, recipe.algorithm, run, agent, labels))
        elif recipe.on_steps:
            source = stack.enter_context(open_source(recipe, run.split_file, ranks))
            agent, scratch = start_agent(source.vocabulary), stack.enter_context(open_scratch(run, ranks))
            yield Session(agent, None, partial(StepTrainer, recipe, run, agent, source, kept, scratch))
        else:
            options = recipe.collection
            batches = SERVER_BATCHES if recipe.sglang.used else max(1, options.copies)
            elements = training_needs_elements(recipe, plugins)
            pool = stack.enter_context(
                open_pool(recipe.device, options.lockstep, samplers=batches, ranks=ranks, elements=elements)
            )
            fleet, pool.user = Fleet(pool, ranks), open_user(recipe.user)
            ask = partial(ask_fleet, fleet, Journal(run.journal, ranks).of("split"))
            tasks = open_tasks(recipe, pool.templates, ask, run.split_file, ranks)
            agent = start_agent(partial(pool_vocabulary, pool))
            samplers = stack.enter_context(start_samplers(recipe, run.model(recipe)))
            learned = LearnedPRM(agent.scorers["prm"]) if recipe.uses_learned_prm else None
            rewards = build_rewards(recipe, plugins, learned) if recipe.is_rl else None
            yield Session(agent, fleet, partial(Trainer, recipe, run, agent, fleet, tasks, rewards, samplers))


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


def pool_vocabulary(pool: Pool) -> Sequence[str]:
    def ask(device: Device) -> Sequence[str]:
        return device.vocabulary() if isinstance(device, Teacher) else ()

    (words,) = pool.on_each(lambda seat: seat.call("reset", ask), limit=1).values()
    return words
