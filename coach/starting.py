"""Gives a run its own copy of a starting model that is not a fixed folder or a Hugging Face name."""

import shutil
from pathlib import Path

from coach.exporting import export_run, new_folder
from coach.runs import find_checkpoint
from coach.schema import Recipe
from rollout.devices.base import Device, Teacher
from rollout.formats.compact import WORDS
from rollout.model.source import SHIPPED, UNTRAINED
from rollout.model.untrained import build_untrained


def place_model(recipe: Recipe, name: str, device: Device, folder: Path) -> None:
    """Fills `folder`, unless `name` loads as it is. An upgrade may change a built-in, and a run may be pruned."""
    if name in UNTRAINED:
        words = [*WORDS, *(device.vocabulary() if isinstance(device, Teacher) else ())]
        with new_folder(folder) as partial:
            for part in build_untrained(name, words, recipe.seed):
                part.save_pretrained(partial)
    elif name in SHIPPED:
        with new_folder(folder) as partial:
            shutil.copytree(SHIPPED[name], partial, dirs_exist_ok=True, copy_function=shutil.copyfile)
    elif find_checkpoint(Path(name)):
        export_run(Path(name), folder, scorers=True)
