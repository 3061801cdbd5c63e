"""Gives a comparison the options of the study that its runs belong to."""

from collections.abc import Collection, Sequence
from pathlib import Path

from coach.config.comparison import ComparisonOptions, flag_of
from coach.storage.comparisons import read_options
from rollout.errors import InputError


def with_study_options(given: ComparisonOptions, runs: Sequence[Path], arms: Collection[str]) -> ComparisonOptions:
    """A study keeps its runs in ARM/seed-N."""
    studies = dict.fromkeys(run.resolve().parent.parent for run in runs if run.resolve().name.startswith("seed-"))
    wishes: dict[str, dict[object, Path]] = {}
    for study in studies:
        for name, value in read_options(study).model_dump(exclude_defaults=True).items():
            if name not in given.model_fields_set and (name != "subject" or value in arms):
                wishes.setdefault(name, {}).setdefault(value, study)
    for name, values in wishes.items():
        if len(values) > 1:
            listed = " and ".join(f"{value} in {study}" for value, study in values.items())
            raise InputError(f"The studies differ in compare.{name}: {listed}. Choose one with {flag_of(name)}.")
    return given.model_copy(update={name: next(iter(values)) for name, values in wishes.items()})
