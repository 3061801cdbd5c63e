"""What runs were made from, and whether two of them measured the same thing."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from coach.comparison.settings import EVALUATION
from coach.storage.provenance import PROVENANCE_FILE, read_provenance
from coach.storage.runs import Run
from rollout.io.versions import reading

THEN = " then "

Inputs = dict[str, str]  # by name, the digests that it has had. Empty for a run that recorded none


class InputChange(BaseModel):
    iteration: int  # the last before it
    changed: list[str]
    stage: str | None = None


def read_inputs(run: Run, provenance: Sequence[dict[str, Any]]) -> tuple[Inputs, list[InputChange]]:
    inputs, changes = _history(run, provenance)
    for stage in run.stages():
        name = stage.folder.name.partition("-")[2]
        own, later = _history(stage, read_provenance(stage))
        # A stage starts from the one before it, whose weights are each seed's own.
        inputs |= {f"{key} in {name}": digest for key, digest in own.items() if not key.startswith("model")}
        changes += [change.model_copy(update={"stage": name}) for change in later]
    return inputs, changes


def differing_inputs(one: Inputs, other: Inputs, shared_only: bool = False) -> list[str]:
    names = one.keys() & other.keys() if shared_only or not (one and other) else one.keys() | other.keys()
    return sorted(name for name in names if one.get(name) != other.get(name))


def measures(name: str) -> bool:
    """Whether the input has a say in what an evaluation finds."""
    return name.startswith(("task ", "device.", *EVALUATION))


def _history(run: Run, provenance: Sequence[dict[str, Any]]) -> tuple[Inputs, list[InputChange]]:
    digests: dict[str, list[str]] = {}
    with reading(run.folder / PROVENANCE_FILE):
        for name, digest in (pair for entry in provenance for pair in entry.get("inputs", {}).items()):
            if (seen := digests.setdefault(name, []))[-1:] != [digest]:
                seen.append(digest)
        changes = [InputChange.model_validate(entry) for entry in provenance if entry.get("changed")]
        return {name: THEN.join(seen) for name, seen in digests.items()}, changes
