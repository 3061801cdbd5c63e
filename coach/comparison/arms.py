"""Groups runs into arms, names them, and says which is the subject and which are baselines."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from coach.algorithms.registry import BASELINES, DEFAULT
from coach.comparison.estimates import Draws, resample
from coach.comparison.inputs import differing_inputs
from coach.comparison.records import Record
from coach.comparison.settings import Settings, algorithm_of, differing, frozen, identity
from coach.comparison.showing import show
from coach.recipe.migrations import NETWORK_KEYS
from rollout.errors import InputError, suggest

_SEED_SUFFIX = re.compile(r"[-_. ]?(seed|(?<![a-z])s)?[-_]?\d+$")


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    runs: list[Record]  # one per seed

    @cached_property
    def typical(self) -> Record:
        return _typical(self.runs)

    @property
    def settings(self) -> Settings:
        return self.typical.settings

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
        prms = self.settings["prm.name"], *(part["name"] for part in self.settings["prm.parts"])
        if "learned" in prms or self.settings["prm.labels"]:
            return True
        had_network = needs.ranking and any(key in self.settings for key in NETWORK_KEYS)
        if not ("critic" in needs.trains or had_network) or self.settings["model.fresh_critic"]:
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
    groups = _groups(records)
    arms, warnings = [], []
    for name, group in zip(_names(groups), groups, strict=True):
        by_seed: dict[int, Record] = {}
        for record in group:
            if (kept := by_seed.setdefault(record.seed, record)) is not record:
                warnings.append(f"{record.folder} repeats seed {record.seed} of {name}. Only {kept.folder} counts.")
        arms.append(Arm(name, [by_seed[seed] for seed in sorted(by_seed)]))
    return arms, warnings


def line_up(arms: Sequence[Arm], subject: str | None) -> Lineup:
    default = min(arms, key=lambda arm: (arm.algorithm != DEFAULT, arm.name != DEFAULT, arm.algorithm in BASELINES))
    chosen = default if subject is None else _named(arms, subject)
    rest = [arm for arm in arms if arm is not chosen]
    return Lineup(
        chosen, [a for a in rest if a.algorithm in BASELINES], [a for a in rest if a.algorithm not in BASELINES]
    )


def _named(arms: Sequence[Arm], subject: str) -> Arm:
    """By its name or, where only one arm has that, by its algorithm."""
    by_name = {arm.name: arm for arm in arms}
    found = [arm for arm in arms if arm.name.lower() == subject.lower()]
    found = [by_name[subject]] if subject in by_name else found or [a for a in arms if a.algorithm == subject.lower()]
    if len(found) > 1:
        raise InputError(f"--subject: several arms are {subject}. Name one: {', '.join(arm.name for arm in found)}.")
    if not found:
        raise InputError(f'--subject: there is no arm "{subject}". {suggest(subject, by_name)}')
    return found[0]


def _groups(records: Sequence[Record]) -> list[list[Record]]:
    """A run that recorded no inputs joins an arm only by its very recipe."""
    groups: list[list[int]] = []
    by_recipe: dict[Hashable, list[list[int]]] = {}
    for index in sorted(range(len(records)), key=lambda i: -len(records[i].inputs)):
        run = records[index]
        alike = by_recipe.setdefault(frozen(identity(run.portable)), [])
        if run.inputs:
            fits = [each for each in alike if not differing_inputs(records[each[0]].inputs, run.inputs, run.staged)]
        else:
            fits = alike if len(alike) == 1 else [each for each in alike if not records[each[0]].inputs]
        if not (fits := [each for each in fits if not _kept_apart(records[each[0]], run)]):
            groups.append([])
        (group := fits[0] if fits else groups[-1]).append(index)
        for known in (alike, by_recipe.setdefault(frozen(identity(run.settings)), [])):
            if not any(each is group for each in known):
                known.append(group)
    return [[records[index] for index in group] for group in sorted(map(sorted, groups))]


def _kept_apart(one: Record, other: Record) -> bool:
    """Two arms of a study stay two, even if they differ only in such a key as `eval.every`."""
    first, second = one.study_arm, other.study_arm
    return bool(first and second and first != second and first.parent == second.parent)


def _typical(runs: Sequence[Record]) -> Record:
    return max(runs, key=lambda run: len(run.inputs))


def _marks(runs: Sequence[Record]) -> Settings:
    """What may tell their arm from another."""
    run = _typical(runs)
    return identity(run.portable) | {f"content of {name}": digest for name, digest in run.inputs.items()}


def _names(groups: Sequence[Sequence[Record]]) -> list[str]:
    folders = [[Path(os.path.abspath(record.folder)) for record in group] for group in groups]
    parents = [{folder.parent.name for folder in group} for group in folders]
    stems = [{_stem(folder.name, len(group)) for folder in group} for group in folders]
    names, uses = [], Counter(parent for each in parents for parent in each)
    for index, group in enumerate(groups):
        # "runs" is where every run goes by default, so it names none.
        parent, stem = (next(iter(s[index])) if len(s[index]) == 1 else "" for s in (parents, stems))
        parent = "" if parent == "runs" else parent
        # A folder's own name comes first, unless it is only a seed, or another arm's too.
        shared = sum(stem in own for own in stems) > 1
        unambiguous = parent and uses[parent] == 1 and (not stem or shared)
        names.append(_printable(parent if unambiguous else stem or parent or str(group[0].settings["algorithm.name"])))
    for name in dict.fromkeys(names):
        if len(same := [index for index, each in enumerate(names) if each == name]) > 1:
            for index, detail in zip(same, _details([_marks(groups[i]) for i in same]), strict=True):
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
