"""Gives a run its own copy of a starting model that is not a fixed folder or a Hugging Face name."""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image

from coach.agent.agent import Agent
from coach.agent.building import build_agent
from coach.config.schema import Recipe
from coach.recipe.prompts import read_prompts
from coach.storage.exporting import export_run, new_folder
from coach.storage.runs import Run, find_checkpoint
from rollout.actions import DIRECTIONS, Action, Back, Finish, Home, LongPress, Swipe, Tap, Type, scroll
from rollout.errors import InputError
from rollout.formats import Format, load_format
from rollout.formats.compact import WORDS
from rollout.formats.pretrained import PretrainedFormat
from rollout.model.source import (
    EXPORT_FILE,
    EXPORT_VERSION,
    SHIPPED,
    UNTRAINED,
    base_digest,
    exported_base,
    find_source,
)
from rollout.model.untrained import build_untrained
from rollout.types import Screen, State


def place_model(recipe: Recipe, name: str, vocabulary: Callable[[], Sequence[str]], folder: Path) -> None:
    """Fills `folder`, unless `name` loads as it is. An upgrade may change a built-in, and a run may be pruned."""
    if recipe.served:
        return
    if name in UNTRAINED:
        format = load_format(recipe.format.name, recipe.format.args)
        phrases = isinstance(format, PretrainedFormat)
        words = [*(_phrases(format) if phrases else WORDS), *vocabulary()]
        with new_folder(folder) as partial:
            for part in build_untrained(name, words, recipe.seed, phrases):
                part.save_pretrained(partial)
            # Its architecture would suggest a published model's format.
            own = {"name": recipe.format.name, "args": recipe.format.args | read_prompts(recipe)}
            (partial / EXPORT_FILE).write_text(json.dumps({"version": EXPORT_VERSION, "format": own}, indent=2) + "\n")
    elif name in SHIPPED:
        with new_folder(folder) as partial:
            shutil.copytree(SHIPPED[name], partial, dirs_exist_ok=True, copy_function=shutil.copyfile)
    elif find_checkpoint(Path(name)):
        export_run(Path(name), folder, scorers=True)
    elif (trained_on := exported_base(Path(name))) and base_digest(base := find_source(name).base) not in (
        trained_on,
        None,
    ):
        raise InputError(f"model.name: {base} has changed since the adapter {name} was trained on it. Put it back.")


def _phrases(format: Format) -> list[str]:
    """The fixed parts of a format's prompt and replies. As single tokens they keep a tiny model's sequences short."""
    chat = format.messages(State("0", Screen.of(Image.new("RGB", (100, 100)))))
    actions: list[Action] = [Tap(1, 1), LongPress(1, 1), Swipe(1, 1, 2, 2), Type("0"), Back(), Home(), Finish("0")]
    actions += [Finish(), *(scroll(side, 100, 100) for side in DIRECTIONS)]
    texts = [part for message in chat for part in message.parts if isinstance(part, str)]
    texts += [format.write("0", action, 100, 100) for action in actions]
    return [phrase for text in texts for phrase in re.split(r"[0-9]+", text) if len(phrase) > 1]


def starting_agent(recipe: Recipe, scratch: Run, vocabulary: Callable[[], Sequence[str]]) -> Agent:
    """A recipe's starting policy, outside training."""
    place_model(recipe, recipe.model.name, vocabulary, scratch.own_model)
    return build_agent(recipe, scratch.model(recipe), policy_only=True)
