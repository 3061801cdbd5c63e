"""Starts a run from a recipe: checks, folder, the starting model, and then its trainer or its stages."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from coach.cluster.joining import join_ranks
from coach.continual.running import Stages
from coach.preflight import preflight
from coach.ranks import Ranks
from coach.recipe import SUFFIXES, load_recipe
from coach.runs import Run
from coach.schema import Recipe
from coach.session import Session, open_scratch, open_session
from prm.llm.meter import METER
from rollout.data import Demonstration

log = logging.getLogger(__name__)


def train_run(recipe: Recipe, out: Path, should_stop: Callable[[], bool] = lambda: False) -> dict[str, Any]:
    """Trains into `out`, or resumes there, and returns the summary."""
    with join_ranks(recipe, out) as ranks:
        return train_on(ranks, recipe, Run(out), should_stop)


def train_on(ranks: Ranks, recipe: Recipe, run: Run, should_stop: Callable[[], bool]) -> dict[str, Any]:
    recipe = run.continuing(recipe, announce=ranks.leads)
    plugins = preflight(recipe, run, ranks=ranks)

    @contextmanager
    def open_stage(stage: Recipe, folder: Run, kept: Sequence[Demonstration]) -> Iterator[Session]:
        METER.reset(stage.budget.judge_tokens, stage.budget.judge_cost)
        with (
            _claim(folder, stage, ranks),
            open_session(stage, folder, stage.model.name, plugins, ranks, kept) as opened,
        ):
            yield opened

    with _claim(run, recipe, ranks):
        start = recipe.model.name
        if start.endswith(SUFFIXES) and not run.own_model.is_dir():
            log.info("Training the starting model from %s", start)
            summary = train_on(ranks, load_recipe(start), Run(run.start), should_stop)
            if not summary["finished"]:
                return summary
            start = str(run.start.resolve())
            METER.reset(recipe.budget.judge_tokens, recipe.budget.judge_cost)
        if recipe.stages:
            with open_scratch(run, ranks) as scratch:
                return Stages(recipe, run, start, ranks, scratch).train(open_stage, should_stop)
        with open_session(recipe, run, start, plugins, ranks) as session:
            return session.trainer().train(should_stop)


@contextmanager
def _claim(run: Run, recipe: Recipe, ranks: Ranks) -> Iterator[None]:
    with ExitStack() as stack:
        ranks.once(lambda: stack.enter_context(run.claim(recipe)))
        yield
