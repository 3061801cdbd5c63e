"""Starts a run from a recipe: checks, folder, the starting model, and then its session or its stages."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from coach.checks.preflight import preflight
from coach.config.schema import Recipe
from coach.distributed.joining import join_ranks
from coach.distributed.ranks import Ranks
from coach.recipe.loading import load_recipe
from coach.recipe.normalising import SUFFIXES
from coach.storage.inputs import note_stop
from coach.storage.resuming import claim_run, continuing
from coach.storage.runs import Run
from coach.training.session import Session, open_scratch, open_session
from coach.training.stages import Stages
from rollout.data import Demonstration
from rollout.llm.meter import metering

log = logging.getLogger(__name__)


def train_run(
    recipe: Recipe, out: Path, should_stop: Callable[[], bool] = lambda: False, accept: bool = False
) -> dict[str, Any]:
    """Trains into `out`, or resumes there, and returns the summary. With `accept`, its inputs may have changed."""
    with join_ranks(recipe, out) as ranks:
        return train_on(ranks, recipe, Run(out), should_stop, accept)


def train_on(
    ranks: Ranks, recipe: Recipe, run: Run, should_stop: Callable[[], bool], accept: bool = False
) -> dict[str, Any]:
    recipe = continuing(run, recipe, announce=ranks.is_main)

    @contextmanager
    def open_stage(stage: Recipe, folder: Run, kept: Sequence[Demonstration]) -> Iterator[Session]:
        with (
            metering(*stage.budget.judge_caps) as own,
            _claim(folder, stage, ranks, accept),
            open_session(stage, folder, stage.model.name, plugins, ranks, own, kept, accept) as opened,
        ):
            yield opened

    with metering(*recipe.budget.judge_caps) as meter:
        plugins, start = preflight(recipe, run, ranks=ranks), recipe.model.name
        with _claim(run, recipe, ranks, accept):
            if start.endswith(SUFFIXES) and not run.own_model.is_dir():
                log.info("Training the starting model from %s", start)
                summary = train_on(ranks, load_recipe(start), Run(run.start), should_stop, accept)
                if not summary["finished"]:
                    return summary
                start = str(run.start.resolve())
            if recipe.stages:
                with open_scratch(run, ranks) as scratch:
                    return Stages(recipe, run, start, ranks, scratch).train(open_stage, should_stop)
            with open_session(recipe, run, start, plugins, ranks, meter, accept=accept) as session:
                return session.train(should_stop)


@contextmanager
def _claim(run: Run, recipe: Recipe, ranks: Ranks, accept: bool) -> Iterator[None]:
    with ExitStack() as stack:
        ranks.once(lambda: stack.enter_context(claim_run(run, recipe, accept)))
        try:
            yield
        except Exception as error:
            if ranks.is_main:
                with suppress(OSError):  # such as the full disk that stopped it
                    note_stop(recipe, run, error)
            raise
