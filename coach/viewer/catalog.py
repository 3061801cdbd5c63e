"""Reads a run one iteration at a time, while a trainer may be adding, replacing and deleting iterations."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from coach.algorithms.scores import StepScores
from coach.config.schema import Recipe
from coach.datasets.marks import MARKS, name_of, read_marks, set_mark
from coach.pages.serving import BadRequest, Gone
from coach.recipe.loading import load_recipe
from coach.storage.runs import RECIPE_FILE, Run, read_summary
from coach.storage.scores import SCORES_FILE, read_scores
from coach.viewer.details import describe_episode
from coach.viewer.filters import Filters
from coach.viewer.rows import EpisodeRow, read_row
from coach.viewer.unscored import why_unscored
from prm.labels import MANIFEST
from rollout.errors import InputError, describe, suggest
from rollout.io.versions import reading
from rollout.store import DIGEST
from rollout.types import Episode


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder, self.store = folder, Run(folder).episodes
        self._read = lru_cache(maxsize=4)(self._read_iteration)
        self._marks = lru_cache(maxsize=1)(lambda stamp: read_marks(folder))

    @classmethod
    def of(cls, folder: Path, waits: bool = True) -> "Catalog":
        """Takes a run without checkpoints too, since they are what one leaves behind when copying it."""
        catalog = cls(folder)
        if catalog.iterations() or (waits and catalog.expects_episodes()):
            return catalog
        if folder.name == catalog.store.folder.name and (around_it := cls(folder.parent)).iterations():
            return around_it
        if stages := [stage.folder for stage in Run(folder).stages() if cls(stage.folder).iterations()]:
            raise InputError(f"{folder}: each stage has its own episodes. Name one: {', '.join(map(str, stages))}")
        if Run(folder).recipe_file.is_file():
            raise InputError(
                f"{folder}: has kept no episodes. An offline algorithm plays none. Let any other finish an iteration, "
                "or train with a larger storage.episodes_gb."
            )
        if not folder.exists():
            raise InputError(f"{folder}: there is no such folder. Give the --out folder of a training run.")
        if inside := sorted([*folder.glob(f"*/{RECIPE_FILE}"), *folder.glob(f"*/seed-*/{RECIPE_FILE}")]):
            kind = "a study" if all(path.parent.name.startswith("seed-") for path in inside) else "a folder of runs"
            raise InputError(f"{folder}: is {kind}, not one run. Name one of its runs, such as {inside[0].parent}.")
        if around := [parent for parent in folder.absolute().parents if Run(parent).exists()]:
            raise InputError(f"{folder}: is a part of a run. Name the run itself: {around[0]}.")
        raise InputError(f"{folder}: is not a run: it has no episodes/. Give the --out folder of a training run.")

    @cached_property
    def recipe(self) -> Recipe | None:
        with suppress(InputError):  # its episodes can be shown all the same
            return load_recipe(file) if (file := Run(self.folder).recipe_file).is_file() else None
        return None

    def expects_episodes(self) -> bool:
        if self.recipe is None:
            return self.store.folder.is_dir() and not Run(self.folder).recipe_file.exists()  # as `record` begins
        plays = not (self.recipe.needs.offline or self.recipe.stages)
        return plays and not read_summary(Run(self.folder)).get("finished")

    @property
    def name(self) -> str:
        """A study's runs are all called seed-N, so they go by their arm too."""
        folder = self.folder.resolve()
        if folder.parent.name == "evaluations":
            return f"{Catalog(folder.parent.parent).name}, evaluation {folder.name}"
        return f"{folder.parent.name}/{folder.name}" if folder.name.startswith("seed-") else folder.name

    def heading(self) -> dict[str, Any]:
        """What the page says of all the episodes. `trained` is true if they are training's, or names templates."""
        trained: bool | list[str] = Run(self.folder).recipe_file.is_file()
        if (report := self.folder / "report.json").is_file():
            with reading(report):
                trained = list(json.loads(report.read_bytes()).get("overlap", {}).get("templates", []))
        return {"name": self.name, "trained": trained}

    def iterations(self) -> list[int]:
        """Newest first."""
        return self.store.batches()[::-1]

    def stamp(self, iteration: int) -> str:
        """Changes when an iteration is played again after a resume, or its scores arrive."""
        return "/".join(map(_stamp, (self.store.index(iteration), self.store.beside(iteration, SCORES_FILE))))

    def rows(self, iteration: int) -> list[EpisodeRow]:
        rows, path = [], self.store.index(iteration)
        with self._reading(iteration, path):
            lines = path.read_bytes().splitlines()
        for line, text in enumerate(lines):
            with self._reading(iteration, f"{path}:{line + 1}"):
                rows.append(read_row(text, iteration, line, path))
        return rows

    def select(self, filters: Filters) -> Iterator[EpisodeRow]:
        """The matching episodes, newest iteration first. Raises if there are none."""
        kept, tasks, found = self.iterations(), set(), False
        for iteration in filter(filters.has_iteration, kept):
            with suppress(Gone):
                for row in self.rows(iteration):
                    tasks.add(row.task)
                    if filters.has_task(row.task) and filters.has_outcome(row.outcome):
                        found = True
                        yield row
        if found:
            return
        if not kept or not filters.given():
            raise InputError(f"{self.folder}: has kept no episodes. Let it finish an iteration.")
        fix = "Leave a filter out."
        if not any(map(filters.has_iteration, kept)):
            fix = f"The run has kept iterations {kept[-1]} to {kept[0]}: choose among those."
        elif tasks and not any(map(filters.has_task, tasks)):
            fix = suggest(filters.task, tasks)
        raise InputError(f"{self.folder}: no episode matches {filters}. {fix}")

    def episode(self, iteration: int, line: int) -> dict[str, Any]:
        episode, (_, scores, reviews) = self._episode(iteration, line), self._read(iteration, self.stamp(iteration))
        marks = self._marks(_stamp(self.folder / MARKS / MANIFEST)).get(name := name_of(episode), {})
        with self._reading(iteration, f"{self.store.index(iteration)}:{line + 1}"):
            described = describe_episode(episode, scores.get(line, []), reviews.get(line, []))
        for number, (step, own) in enumerate(zip(episode.steps, described["steps"], strict=True)):
            own["mark"] = marks.get(number)
            if not own["candidates"][0]["scored"]:
                own["unscored"] = why_unscored(self.recipe, iteration, bool(scores), episode, step)
        return described | {"name": name}

    def mark(self, iteration: int, line: int, name: str, step: int, right: bool | None) -> None:
        episode = self._episode(iteration, line)
        if name != name_of(episode):
            raise Gone("The run has played this iteration again since the page read it. Open the episode anew.")
        if step >= len(episode.steps) or not episode.steps[step].chosen.action:
            raise BadRequest("That step has no action to mark.")
        set_mark(self.folder, episode, step, right)
        self._marks.cache_clear()

    def _episode(self, iteration: int, line: int) -> Episode:
        episodes = self._read(iteration, self.stamp(iteration))[0]
        if line >= len(episodes):
            raise Gone(f"{self.store.index(iteration)}: has no episode {line}. Choose one from the list.")
        return episodes[line]

    def screenshot(self, iteration: int, digest: str) -> bytes:
        """Neither a made-up digest nor a link reaches a file outside the run's episodes."""
        path = self.store.beside(iteration, f"{digest}.png")
        if not DIGEST.fullmatch(digest) or not Path(os.path.realpath(path)).is_relative_to(self.store.folder.resolve()):
            raise Gone(f"{path}: is not one of the run's screenshots. Restore the run from a copy.")
        with self._reading(iteration, path):
            return path.read_bytes()

    def _read_iteration(
        self, iteration: int, stamp: str
    ) -> tuple[list[Episode], dict[int, list[StepScores]], dict[int, list[float | None]]]:
        """`stamp` is only the cache's key."""
        with self._reading(iteration, self.store.index(iteration)):
            return self.store.read(iteration), *read_scores(self.store, iteration)

    @contextmanager
    def _reading(self, iteration: int, place: object) -> Iterator[None]:
        """Tells an iteration that the trainer has just deleted from one that is damaged."""
        try:
            yield
        except (InputError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            if not self.store.index(iteration).exists():
                raise Gone(
                    f"{self.folder}: does not keep iteration {iteration}. Old ones are deleted past "
                    "storage.episodes_gb. Choose a later one."
                ) from error
            if isinstance(error, InputError):
                raise
            cause = error.strerror if isinstance(error, OSError) else describe(error).splitlines()[0]
            raise InputError(
                f"{place}: cannot be read: {cause}. Restore it from a copy, or choose other --iterations."
            ) from error


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_mtime_ns:x}-{status.st_size:x}"
