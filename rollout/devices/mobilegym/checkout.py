"""MobileGym's Python package, which has no packaging, and its tasks as templates."""

import importlib
import logging
import shlex
import sys
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from rollout.errors import InputError, describe
from rollout.io.paths import typed_path
from rollout.types import Template

SPLITS = ("train", "test")
SHEET_STEPS = 15  # more, for filling in the answer sheet
STEPS = {"L1": 15, "L2": 30, "L3": 45, "L4": 60}
DIFFICULTIES = {"L1": "easy", "L2": "medium", "L3": "hard", "L4": "hard"}

_IMPORTING = threading.Lock()  # every device starts on a thread of its own

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkout:
    package: Any
    runner: Any
    judging: Any
    classes: dict[str, Any]  # by task id
    splits: dict[str, str]
    registry: Any

    def templates(self, answer_sheet: bool) -> list[Template]:
        return [
            Template(
                name,
                (task.max_steps or STEPS[task.difficulty]) + SHEET_STEPS * bool(answer_sheet and task.answer_fields),
                ";".join(task.apps),
                DIFFICULTIES[task.difficulty],
                self.splits.get(name, "other"),
                seeded=bool(task.parameters),
            )
            for name, task in self.classes.items()
        ]


def open_checkout(folder: Path) -> Checkout:
    with _IMPORTING:
        return _open(typed_path(folder).resolve())


@cache
def _open(folder: Path) -> Checkout:
    if not (folder / "bench_env" / "__init__.py").is_file():
        clone = f"git clone https://github.com/Purewhiter/mobilegym {shlex.quote(str(folder))}"
        raise InputError(f"device.args.checkout: {folder} has no bench_env. Get MobileGym with: {clone}")
    sys.path.append(str(folder))  # last, since it has folders such as tests and scripts
    try:
        package, runner, judging, splits = (
            importlib.import_module(f"bench_env{name}") for name in ("", ".runner.base", ".task.judge", ".splits")
        )
        if not Path(str(package.__file__)).is_relative_to(folder):
            raise InputError(f"device.args.checkout: {package.__file__} is loaded already. Set device.isolate=true.")
        registry = package.TaskRegistry()
        names = [f"{suite}.{task}" for suite in registry.list_suites() for task in _tasks_of(suite, registry)]
    except ImportError as error:
        fix = 'In Android Coach\'s checkout, run: pip install ".[mobilegym]"'
        raise InputError(f"device.args.checkout: {folder} cannot be imported: {describe(error)}. {fix}") from error
    placed = {name: split for split in SPLITS for name in splits.resolve_split(split)}
    return Checkout(package, runner, judging, {name: registry.get_by_id(name) for name in names}, placed, registry)


def _tasks_of(suite: str, registry: Any) -> list[str]:
    try:
        return registry.list_tasks(suite)
    except FileNotFoundError as error:  # some read their app's data as they load
        log.warning("MobileGym's %s tasks are left out, since %s is missing.", suite, error.filename)
        return []
