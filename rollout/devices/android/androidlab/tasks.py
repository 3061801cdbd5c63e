"""Reads AndroidLab's task files."""

import shlex
from pathlib import Path
from typing import Any

from pydantic.dataclasses import dataclass

from rollout.devices.taskfile import TaskDocument
from rollout.errors import InputError

_PACKAGE_FIXES = {"Cantook": "com.aldiko.android"}  # its file gives the app's name in place of the package


@dataclass(frozen=True)
class LabTask:
    id: str
    app: str
    package: str
    text: str
    query: str  # a host command whose output the judge wants before every step, or ""
    file: Path

    @property
    def instruction(self) -> str:
        """In upstream's own words, which its answer judge also sees."""
        return f"You should use {self.app} to complete the following task: {self.text}"

    @property
    def device_query(self) -> str:
        """The query for the device's shell, which can run its pipe too. Nothing runs on the host."""
        return " ".join(shlex.split(self.query)[2:])


def read_lab_tasks(checkout: Path) -> dict[str, LabTask]:
    if not (files := sorted((checkout / "evaluation" / "config").glob("*.yaml"))):
        raise InputError(
            f"checkout: {checkout} has no evaluation/config/*.yaml. Get one with: git clone https://github.com/THUDM/Android-Lab"
        )
    return {task.id: task for file in files for task in _read_file(file)}


def _read_file(path: Path) -> list[LabTask]:
    document = TaskDocument(str(path))
    root = document.read(path)
    content: Any = root and document.value(root, typed=False)
    try:
        app, package = content["APP"], _PACKAGE_FIXES.get(content["package"], content["package"])
        tasks = [
            LabTask(entry["task_id"], app, package, entry["task"].strip(), entry.get("adb_query", ""), path)
            for entry in content["tasks"]
        ]
        queries = {task.id: shlex.split(task.query) for task in tasks if task.query}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        needs = "APP, package, and tasks that each have task_id and task"
        raise InputError(f"{path}: is no AndroidLab task file ({error!r:.80}). It needs {needs}.") from error
    for name, words in queries.items():
        if words[:2] != ["adb", "shell"]:
            raise InputError(f'{path}: the adb_query of {name} would run on the host. Start it with "adb shell".')
    return tasks
