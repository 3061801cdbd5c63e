"""Writes a source's labels as a label set, and goes on where a stopped command left off."""

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from coach.labelling.sources import LabelSource
from coach.storage.folders import sole_writer
from prm.labels import MANIFEST, SPLITS, LabelledEpisode, LabelSet, LabelWriter
from rollout.errors import InputError
from rollout.seeds import chance

AT_ONCE = 8  # episodes
HELD_OUT = 0.1  # of tasks, for validation and for the test
LOCK_FILE = ".labelling"


def make_labels(
    source: LabelSource, folder: Path, origin: Mapping[str, Any], split_by: str, split: str | None
) -> LabelSet:
    """With `split`, every episode goes there."""
    if folder.is_dir() and (names := os.listdir(folder)) and not {MANIFEST, LOCK_FILE} & set(names):
        raise InputError(f"--out {folder}: holds files that are not a label set. Choose a new or empty folder.")
    with sole_writer(folder, LOCK_FILE, "another command is writing it"):
        writer = LabelWriter(folder, {**origin, "--split-by": split_by, "--split": split})
        episodes, done = source.read(), writer.manifest["read"]
        if done and [each.name for each in deque(islice(episodes, done), 1)] != [writer.manifest["last"]]:
            raise InputError(
                f"--out {folder}: was labelled from episodes that have since changed. Choose another folder."
            )
        writer.add([])
        with tqdm(desc="labelling", unit=" episodes", initial=done, disable=None) as bar:
            while some := list(islice(episodes, AT_ONCE)):
                labelled, left_out = source.label(some)
                writer.add(
                    [replace(e, split=split or e.split or choose_split(e, split_by)) for e in labelled], left_out
                )
                bar.update(len(some))
        writer.add([], finished=True)
    return LabelSet(folder)


def choose_split(episode: LabelledEpisode, split_by: str) -> str:
    """By a hash, so a task has the same split in every label set."""
    if not episode.steps:
        return SPLITS[0]
    if split_by == "template" and not episode.template:
        raise InputError(f'--split-by template: {episode.name} has none. Add a "template" column, or split by task.')
    key = {"task": episode.task, "instruction": episode.steps[0].state.instruction, "template": episode.template}
    draw = chance("split", key[split_by])
    return "test" if draw < HELD_OUT else "validation" if draw < 2 * HELD_OUT else "train"


def describe_labels(labels: LabelSet) -> str:
    lines = [f"Labels are in {labels.folder}."]
    for split in SPLITS:
        count, episodes = labels.count(split), labels.count(split, "episodes")
        good = f", {labels.count(split, 'good') / count:.0%} good" if count else ""
        lines.append(f"  {split + ':':12}{count:,} labels in {episodes:,} episodes{good}")
    lines += [f"  from {source}: {count:,}" for source, count in labels.manifest["sources"].items()]
    if left_out := labels.manifest["counts"].get("left_out"):
        lines.append(f"  left out: {left_out:,} actions that could not be labelled")
    return "\n".join(lines)
