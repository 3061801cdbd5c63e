"""A split and its file. It lists every instance before training, since only then can overlap be refused."""

import re
import unicodedata
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from rollout.errors import InputError
from rollout.io.files import write_text
from rollout.io.versions import read_versioned, reading
from rollout.types import Task

SPLIT_VERSION = 1


class Instance(BaseModel):
    model_config = ConfigDict(frozen=True)
    template: str
    seed: int
    instruction: str

    @property
    def task(self) -> Task:
        return Task(self.template, self.seed)

    @property
    def says(self) -> str:
        """Its words, whatever their case, spacing and punctuation."""
        return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", self.instruction).casefold()))


class Split(BaseModel):
    version: Literal[1] = 1
    train: list[Instance] = Field(min_length=1)
    validation: list[Instance]
    tests: dict[str, list[Instance]]  # by regime
    untested: list[str] = []  # templates that are trained on, and have no other instruction to test with

    def check(self, place: str) -> None:
        """Refuses a test instance that training or validation has too, by its seed or by what it says."""
        seen = [*self.validation, *self.train]
        tasks, texts, templates = {i.task for i in seen}, {i.says: i for i in seen}, {i.template for i in seen}
        for regime, instances in self.tests.items():
            for test in instances:
                if test.task in tasks:
                    cause = "is trained on too"
                elif twin := texts.get(test.says):
                    cause = f"says {test.instruction!r:.100}, as {twin.template} does in training"
                elif regime in ("template", "app") and test.template in templates:
                    cause = "is of a template that is trained on"
                else:
                    continue
                raise InputError(
                    f"{place}: the {regime} test overlaps training: {test.template} with seed {test.seed} {cause}. "
                    "Add one of the templates to split.leave_out, and start a new run."
                )


def write_split(split: Split, path: Path) -> None:
    write_text(path, split.model_dump_json(indent=1) + "\n")


def read_split(path: Path) -> Split:
    with reading(path, "Restore the file, or delete it to draw it again"):
        split = Split.model_validate(read_versioned(path, SPLIT_VERSION))
    split.check(str(path))
    return split
