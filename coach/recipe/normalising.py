"""Makes a setting's paths absolute and its names lower case, and refuses secrets."""

import os
from dataclasses import replace
from typing import Any

from coach.recipe.credentials import refuse_credentials
from coach.recipe.moving import follow
from coach.recipe.settings import Setting
from rollout.formats.prompts import PROMPT_ARGS, names_file
from rollout.io.documents import plain_key
from rollout.io.paths import typed_path
from rollout.model import source

SUFFIXES = (".yaml", ".yml")
_DATA_PATHS = {("algorithm", "data"), ("prm", "labels"), *(("data", name) for name in ("train", "keep", "test"))}
_DEVICE_PATHS = {("device", "args", name) for name in ("tasks", "checkout", "traces")}


def normalise(setting: Setting) -> Setting:
    """Makes paths absolute, and built-in names lower case."""
    refuse_credentials(setting.key, setting.value, setting.place)
    if setting.key[0] == "stages" and setting.key[2:]:
        return replace(normalise(replace(setting, key=setting.key[2:])), key=setting.key)
    if setting.key == ("data", "images") and isinstance(setting.value, str):
        return replace(setting, value=_absolute(setting.value, setting))
    if setting.key[:2] == ("grounder", "routes") and setting.key[3:]:
        return replace(normalise(replace(setting, key=("grounder", *setting.key[3:]))), key=setting.key)
    if setting.key == ("grounder", "args", "model") and isinstance(setting.value, str):
        return replace(normalise(replace(setting, key=("model", "name"))), key=setting.key)
    if setting.key == ("prm", "parts") and isinstance(setting.value, list):
        return replace(setting, value=[_normalise_part(part, setting) for part in setting.value])
    if setting.key in _DATA_PATHS and setting.value is not None:
        paths = setting.value if isinstance(setting.value, list) else [setting.value]
        return replace(setting, value=[_absolute(path, setting) if isinstance(path, str) else path for path in paths])
    if setting.key[1:] != ("name",) or not isinstance(name := setting.value, str):
        return setting
    file, colon, attribute = name.rpartition(":")
    if setting.key[0] == "model":
        if name.lower() in (*source.SHIPPED, *source.UNTRAINED):
            return replace(setting, value=name.lower())
        path = setting.folder / typed_path(name)
        is_path = name.startswith((".", "~", "runs/")) or name.endswith(SUFFIXES) or os.path.exists(path)
        return replace(setting, value=_absolute(name, setting)) if is_path else setting
    if file.endswith(".py"):
        return replace(setting, value=f"{_absolute(file, setting)}:{attribute}")
    return setting if colon else replace(setting, value=name.lower())


def locate_files(setting: Setting) -> Setting:
    """The built-in devices' paths are relative to the recipe that holds them, like every other."""
    if setting.key in _DEVICE_PATHS and isinstance(setting.value, str):
        return replace(setting, value=_absolute(setting.value, setting))
    if setting.key == ("device", "args", "actions"):
        return replace(normalise(replace(setting, key=("device", "name"))), key=setting.key)
    return setting


def locate_prompt(setting: Setting) -> Setting:
    """The file of a built-in format's prompt is relative to its recipe too."""
    is_prompt = setting.key in {("format", "args", name) for name in PROMPT_ARGS}
    if is_prompt and names_file(setting.value, setting.folder):
        return replace(setting, value=_absolute(setting.value, setting))
    return setting


def is_of_run(setting: Setting) -> bool:
    """Whether it comes from the recipe that a run has stored."""
    in_run = (setting.folder / "checkpoints").is_dir() or (setting.folder / "stages").is_dir()
    return in_run and setting.place.startswith(str(setting.folder / "recipe.yaml"))


def _normalise_part(given: Any, parts: Setting) -> Any:
    """A part may be just a name."""
    part = {plain_key(key): value for key, value in given.items()} if isinstance(given, dict) else {"name": given}
    if "name" in part:
        part["name"] = normalise(replace(parts, key=("prm", "name"), value=part["name"])).value
    return part


def _absolute(path: str, setting: Setting) -> str:
    if is_of_run(setting):  # its project may have moved
        path = follow(path, setting.folder)
    return os.path.abspath(setting.folder / typed_path(path))
