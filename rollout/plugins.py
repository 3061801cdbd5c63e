"""Finds a PRM, device or format by the name that a recipe gives it."""

import importlib
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from rollout.credentials.references import resolve_references
from rollout.errors import DeviceFault, InputError, SettingError, describe, refusal, suggest
from rollout.hiding import hide
from rollout.seeds import derive_seed

_IMPORTING: dict[str, threading.RLock] = {}


def build_plugin(section: str, name: str, args: Mapping[str, Any], built_in: Mapping[str, str]) -> Any:
    """Calls what `name` points to with `args`. `section` is the recipe section to blame."""
    factory = find_plugin(f"{section}.name", name, built_in)
    try:
        inspect.signature(factory).bind(**args)
    except TypeError as error:
        accepted = ", ".join(inspect.signature(factory).parameters) or "no arguments"
        raise InputError(f"{section}.args: {error}. {name} takes: {accepted}.") from error
    resolved = resolve_references(section, args)
    try:
        return factory(**resolved)
    except InputError as error:
        raise error from (safe_cause(error) and error.__cause__)
    except DeviceFault as error:
        raise InputError(f"{section}: {error}") from safe_cause(error)
    except ValidationError as error:  # its own text quotes the two ends of a value, which cannot be hidden
        raise InputError("\n".join(refusal((section, "args", *p["loc"]), p) for p in error.errors())) from None
    except Exception as error:
        problem = f"{name} failed to start: {locate(error)}. Check it and {section}.args."
        raise InputError(f"{section}: {problem}") from safe_cause(error)


def safe_cause(error: BaseException) -> BaseException | None:
    """The error, to raise another from, unless a traceback would then show a secret."""
    text = "".join(traceback.format_exception(error))
    return error if hide(text) == text else None


def locate(error: BaseException, file: str = "") -> str:
    """The error and the line that raised it, or the last one in `file`, in place of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([frame for frame in frames if frame.filename == file] or frames)[-1]
    if frame.filename.startswith("<frozen"):
        return describe(error)
    return f"{describe(error)} ({frame.filename}:{frame.lineno})"


def resolve_plugin(key: str, name: str, built_in: Mapping[str, str]) -> tuple[str, str]:
    """The file or module, and the name in it. Nothing is imported."""
    source, _, attribute = built_in.get(name.lower(), name).rpartition(":")
    if not source:
        raise SettingError(
            key,
            f'"{name}" is not built in. {suggest(name, built_in) + " " if built_in else ""}'
            "Name your own as path/to/file.py:Class or package.module:Class.",
        )
    if source.endswith(".py") and not os.path.isfile(source):
        raise SettingError(key, f"there is no file {source}. A path is relative to the file that holds it.")
    if source == "__main__" and not hasattr(sys.modules[source], attribute):
        raise SettingError(
            key,
            f"{attribute} is from the script or notebook that started the run, and this is another process. "
            f"Use it from there, or put it in a file and name it as file.py:{attribute}.",
        )
    return source, attribute


def find_plugin(key: str, name: str, built_in: Mapping[str, str]) -> Any:
    """The class or function that `name` points to. `key` is the setting to blame."""
    source, attribute = resolve_plugin(key, name, built_in)
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise SettingError(key, f"cannot import {source}: {locate(error)}. Fix or install it.") from error
    if not callable(getattr(module, attribute, None)):
        classes = [key for key, value in vars(module).items() if callable(value)]
        raise SettingError(key, f'{source} has no class or function "{attribute}". {suggest(attribute, classes)}')
    return getattr(module, attribute)


def _import_file(path: Path) -> ModuleType:
    name = f"coach_plugin_{derive_seed(str(path.resolve()), path.read_bytes()):x}"
    with _IMPORTING.setdefault(
        name, threading.RLock()
    ):  # devices start side by side, and none may see the module half run
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up here
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
    return sys.modules[name]
