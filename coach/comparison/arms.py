"""Groups runs into arms, names them, and says which is the subject and which are baselines."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coach.algorithms.registry import BASELINES, DEFAULT
from coach.comparison.estimates import Draws, resample
from coach.comparison.records import Record
from coach.comparison.settings import Settings, algorithm_of, differing, identity, show
from rollout.errors import InputError, suggest

_SEED_SUFFIX = re.compile(r"[-_. ]?(seed|(?<![a-z])s)?[-_]?\d+$")


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    runs: list[Record]  # one per seed

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @property
    def algorithm(self) -> str:
        return str(self.settings["algorithm.name"]).rpartition(":")[2]  # of the user's own, no path

    @cached_property
    def draws(self) -> Draws:
        return resample(len(self.runs), self.name)

    @property
    def uses_labels(self) -> bool | None:
        """Whether it leans on pretraining labels that its own counter leaves out. None if no run says."""
        needs = algorithm_of(self.settings).needs
        if not needs.online_rl:  # any labels that it uses, it gathers itself
            return False
        if "learned" in (self.settings["prm.name"], *(part["name"] for part in self.settings["prm.parts"])):
            return True
        if "critic" not in needs.trains or self.settings["model.fresh_critic"]:
            return False
        known = [run.came_with_critic for run in self.runs if run.came_with_critic is not None]
        return any(known) if known else None


@dataclass(frozen=True)
class Lineup:
    subject: Arm
    baselines: list[Arm]
    others: list[Arm]

    @property
    def arms(self) -> list[Arm]:
        return [self.subject, *self.baselines, *self.others]


def group_arms(records: Sequence[Record]) -> tuple[list[Arm], list[str]]:
    """The arms in the order of their first runs, and warnings about repeated seeds."""
    groups: list[list[Record]] = []
    for record in records:
        if group := next((each for each in groups if identity(each[0].settings) == identity(record.settings)), None):
            group.append(record)
        else:
            groups.append([record])
    arms, warnings = [], []
    for name, group in zip(_names(groups), groups, strict=True):
        by_seed: dict[int, Record] = {}
        for record in group:
            if (kept := by_seed.setdefault(record.seed, record)) is not record:
                warnings.append(f"{record.folder} repeats seed {record.seed} of {name}. Only {kept.folder} counts.")
        arms.append(Arm(name, [by_seed[seed] for seed in sorted(by_seed)]))
    return arms, warnings


def line_up(arms: Sequence[Arm], subject: str | None) -> Lineup:
    by_name = {arm.name: arm for arm in arms}
    if subject is not None and subject not in by_name:
        raise InputError(f'--subject: there is no arm "{subject}". {suggest(subject, by_name)}')
    default = min(arms, key=lambda arm: (arm.algorithm != DEFAULT, arm.name != DEFAULT, arm.algorithm in BASELINES))
    chosen = default if subject is None else by_name[subject]
    rest = [arm for arm in arms if arm is not chosen]
    return Lineup(
        chosen, [a for a in rest if a.algorithm in BASELINES], [a for a in rest if a.algorithm not in BASELINES]
    )


def _names(groups: Sequence[Sequence[Record]]) -> list[str]:
    folders = [[Path(os.path.abspath(record.folder)) for record in group] for group in groups]
    parents = [{folder.parent.name for folder in group} for group in folders]
    stems = [{_stem(folder.name, len(group)) for folder in group} for group in folders]
    names = []
    for index, group in enumerate(groups):
        # "runs" is where every run goes by default, so it names none.
        parent, stem = (next(iter(s[index])) if len(s[index]) == 1 else "" for s in (parents, stems))
        parent = "" if parent == "runs" else parent
        unambiguous = parent and sum(parent in each for each in parents) == 1
        names.append(_printable(parent if unambiguous else stem or parent or str(group[0].settings["algorithm.name"])))
    for name in dict.fromkeys(names):
        if len(same := [index for index, each in enumerate(names) if each == name]) > 1:
            for index, detail in zip(same, _details([identity(groups[i][0].settings) for i in same]), strict=True):
                names[index] = _printable(f"{name} ({detail})")
    return [f"{name} #{names[: i + 1].count(name)}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _stem(name: str, runs: int) -> str:
    """A lone run keeps its number, which may be a setting's, unless all that its name holds is the seed."""
    stem = _SEED_SUFFIX.sub("", name)
    return name if runs == 1 and stem else stem


def _details(settings: Sequence[Settings]) -> list[str]:
    """The first few differing settings that tell these arms apart."""
    details: list[tuple[str, ...]] = [()] * len(settings)
    for key in sorted(differing(settings), key=lambda key: key != "algorithm.name"):
        longer = [(*old, f"{key}={text:.40}") for old, text in zip(details, show(key, settings), strict=True)]
        if len(set(longer)) > len(set(details)):
            details = longer
    return [", ".join(parts) or "other settings" for parts in details]


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in name)
