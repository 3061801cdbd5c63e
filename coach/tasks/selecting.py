"""Templates by name, pattern or split, and the seeds that each use of them gets."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from rollout.devices.base import FREE_PLAY
from rollout.errors import InputError, suggest
from rollout.types import Template

FIRST_SEED = {"validation": 0, "test": 1_000_000, "train": 2_000_000}
SEEDS = 2**31  # what every device's generator accepts


def select_templates(key: str, patterns: Sequence[str], templates: Sequence[Template]) -> list[str]:
    chosen: list[str] = []
    templates = [template for template in templates if template.name != FREE_PLAY]
    for pattern in map(str.lower, patterns):
        # Wildcards pass over tours, which have nothing to achieve.
        matches = [
            t.name
            for t in templates
            if pattern in (t.split.lower(), t.name.lower())
            or (t.split != "tour" and fnmatchcase(t.name.lower(), pattern))
        ]
        if not matches:
            known = {name for template in templates for name in (template.name, template.split)}
            known |= {f"{name.partition('.')[0]}.*" for name in known if "." in name and "*" in pattern}
            fix = suggest(pattern, known)
            if key.startswith("tasks.") and not chosen and not fix.startswith("Did"):
                fix += " If the recipe lists another device's tasks, add tasks=null."
            raise InputError(f'{key}: the device has no template or split "{pattern}". {fix}')
        chosen += matches
    return list(dict.fromkeys(chosen))
