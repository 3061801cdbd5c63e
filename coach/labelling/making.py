"""Writes a source's labels as a label set, and goes on where a stopped command left off."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from coach.labelling.resuming import LOCK_FILE, LabellingProgress, Method, changes, check_folder, skip_done
from coach.labelling.sources import LabelSource
from coach.storage.folders import sole_writer
from coach.storage.inputs import ACCEPT
from prm.labels import SPLITS, LabelSet, LabelWriter, choose_split
from rollout.errors import InputError, JudgeError

AT_ONCE = 8  # episodes


def make_labels(source: LabelSource, folder: Path, method: Method, accept: bool = False) -> LabelSet:
    """With `accept`, it goes on with plug-ins or weights that have changed."""
    check_folder(folder)
    with sole_writer(folder, LOCK_FILE, "another command is writing it"):
        writer, progress = LabelWriter(folder, method.origin), LabellingProgress(source)
        episodes = iter(progress)
        if writer.manifest["lines"]:
            _check_method(writer, method, accept)
            skip_done(LabelSet(folder), progress, episodes)
        writer.manifest |= {"origin": method.origin, "content": list(progress.digests.values()), "prm_failed": False}
        writer.add([])
        try:
            _label_rest(writer, progress, episodes, method)
        except JudgeError:
            writer.manifest["prm_failed"] = True
            writer.add([])
            raise
        writer.add([], finished=True)
    return LabelSet(folder)


def _check_method(writer: LabelWriter, method: Method, accept: bool) -> None:
    manifest, place = writer.manifest, f"--out {writer.folder}"
    settings, inputs = changes(manifest["origin"], method)
    if settings:
        raise InputError(f"{place}: holds labels made with other {', '.join(settings)}. Choose another folder.")
    corrected = manifest.get("prm_failed") and all(key.startswith("prm.") and key.endswith(".name") for key in inputs)
    if inputs and not (accept or corrected):
        raise InputError(
            f"{place}: since its labels were made, the content of {', '.join(inputs)} has changed. "
            f"Choose another folder, or add {ACCEPT} to keep them and label the rest."
        )
    if inputs:
        manifest["changes"] = [*manifest.get("changes", ()), {"after": manifest["read"], "inputs": inputs}]


def _label_rest(writer: LabelWriter, progress: LabellingProgress, episodes: Iterator[Any], method: Method) -> None:
    split, split_by = method.flags["--split"], method.flags["--split-by"]
    with tqdm(desc="labelling", unit=" episodes", initial=writer.manifest["read"], disable=None) as bar:
        while some := list(islice(episodes, AT_ONCE)):
            labelled, left_out = progress.source.label(some)
            labelled = [replace(e, split=split or e.split or choose_split(e, split_by)) for e in labelled]
            writer.manifest["content"] = list(progress.digests.values())
            writer.add(labelled, left_out)
            bar.update(len(some))


def describe_labels(labels: LabelSet) -> str:
    lines = [f"Labels are in {labels.folder}."]
    for split in SPLITS:
        count, episodes = labels.count(split), labels.count(split, "episodes")
        good = f", {labels.count(split, 'good') / count:.0%} good" if count else ""
        lines.append(f"  {split + ':':12}{count:,} labels in {episodes:,} episodes{good}")
    lines += [f"  from {source}: {count:,}" for source, count in labels.manifest["sources"].items()]
    if left_out := labels.manifest["counts"].get("left_out"):
        lines.append(f"  left out: {left_out:,} actions that could not be labelled")
    for change in labels.manifest.get("changes", ()):
        lines.append(f"  changed after {change['after']:,} episodes: {', '.join(change['inputs'])}")
    return "\n".join(lines)
