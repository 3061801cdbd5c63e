"""What differs between the runs: settings, code and starting models."""

from collections.abc import Sequence
from typing import Any

from coach.comparison.arms import Arm
from coach.comparison.inputs import THEN
from coach.comparison.settings import differing
from coach.comparison.showing import show

UNKNOWN = "unknown"

Values = dict[str, dict[str, list[str]]]  # by key and by arm, the distinct values among its runs


def setting_differences(arms: Sequence[Arm]) -> Values:
    owners = [arm.name for arm in arms for _ in arm.runs]
    settings = [run.settings for arm in arms for run in arm.runs]
    return {key: _by_arm(owners, show(key, settings)) for key in differing(settings) if key != "seed"}


def input_differences(arms: Sequence[Arm]) -> Values:
    """Only of inputs that have had more than one content."""
    inputs = {arm.name: arm.typical.inputs for arm in arms}
    digests: dict[str, set[str]] = {}
    for name, history in (pair for own in inputs.values() for pair in own.items()):
        digests.setdefault(name, set()).update(history.split(THEN))
    names = [name for name, seen in digests.items() if len(seen) > 1]
    return {name: {arm: [own.get(name, "-")] for arm, own in inputs.items()} for name in names}


def revisions(arms: Sequence[Arm]) -> Values:
    """A run that was resumed under other code has several entries, and all are listed."""
    entries = [(arm.name, _facts(entry)) for arm in arms for run in arm.runs for entry in run.provenance or [{}]]
    owners, keys = [name for name, _ in entries], dict.fromkeys(key for _, facts in entries for key in facts)
    return {key: _by_arm(owners, [str(facts.get(key) or UNKNOWN) for _, facts in entries]) for key in keys}


def revision_warnings(revisions: Values) -> list[str]:
    known = {key: {text for texts in arms.values() for text in texts} - {UNKNOWN} for key, arms in revisions.items()}
    # A commit that leaves the source alone changes no result.
    keys = [key for key, texts in known.items() if len(texts) > 1 and key != "commit"]
    return [f"The runs were not all trained with the same {', '.join(keys)}."] if keys else []


def _facts(entry: dict[str, Any]) -> dict[str, Any]:
    model = entry.get("model", {})
    libraries, parts = (each if isinstance(each, dict) else {} for each in (entry.get("libraries"), model.get("parts")))
    code = {
        "package": entry.get("package"),
        "commit": str(entry.get("commit") or "")[:12],
        "source": entry.get("source"),
    }
    return code | libraries | {"model": model.get("revision")} | {f"starting {role}": d for role, d in parts.items()}


def _by_arm(owners: Sequence[str], texts: Sequence[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for owner, text in dict.fromkeys(zip(owners, texts, strict=True)):
        values.setdefault(owner, []).append(text)
    return values
