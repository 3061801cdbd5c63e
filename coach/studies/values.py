"""Turns a study's settings into seeds, resources, needs and the comparison's options."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING

from pydantic import ValidationError

from coach.addresses import identity
from coach.settings import Key, Setting
from coach.studies.resources import KINDS, Need, Resources, usable_cores
from rollout.errors import InputError, refusal, suggest

if TYPE_CHECKING:
    from coach.comparison.options import Options

MAX_GPUS = 1024

Settings = Mapping[Key, Setting]


def read_seeds(setting: Setting) -> list[int]:
    if not (seeds := _numbers(setting, "[1, 2, 3]")):
        raise InputError(f"{setting.place}: seeds is empty. Write it like [1, 2, 3].")
    return seeds


def read_resources(settings: Settings) -> Resources:
    cores, gpus, devices = (settings.get(("resources", kind)) for kind in KINDS)
    return Resources(
        _cores(cores) if cores else usable_cores(), _gpus(gpus) if gpus else (), _devices(devices) if devices else ()
    )


def read_need(settings: Settings) -> Need:
    counts = []
    for kind in KINDS:
        least = getattr(Need, kind)
        setting = settings.get(("per_run", kind))
        count = _count(setting) if setting else least
        if count is None or count < least:
            assert setting
            raise InputError(f"{setting.place}: per_run.{kind} is {setting.value!r:.60}. Give a count from {least}.")
        counts.append(count)
    cores, gpus, devices = counts
    return Need(cores, gpus, devices)


def read_options(settings: Settings) -> "Options":
    from coach.comparison.options import Options

    given = {".".join(key[1:]): setting for key, setting in settings.items() if key[0] == "compare"}
    try:
        return Options.model_validate({name: setting.value for name, setting in given.items()})
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else next(iter(given))
            unknown = f'unknown key "compare.{name}". {suggest(name, Options.model_fields)}'
            cause = unknown if problem["type"] == "extra_forbidden" else refusal(("compare", name), problem)
            lines.append(f"{given[name].place}: {cause}")
        raise InputError("\n".join(lines)) from error


def _cores(setting: Setting) -> tuple[int, ...]:
    usable, count = usable_cores(), _count(setting)
    cores = usable[:count] if count is not None else tuple(_numbers(setting, "2, or as ids: [0, 1]"))
    if not cores or len(cores) < (count or 0) or not set(cores) <= set(usable):
        raise InputError(
            f"{setting.place}: resources.cores is {', '.join(_words(setting)):.60}, and this process may use "
            f"{len(usable)}, with ids {list(usable)}. Give a count from 1 to {len(usable)}, or some of those ids."
        )
    return cores


def _gpus(setting: Setting) -> tuple[str, ...]:
    count = _count(setting)
    ids = range(count) if count is not None else _numbers(setting, "2, or as ids: [0, 1]")
    # A cluster grants GPUs through this variable, and a child's own value for it would reach past the grant.
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = list(map(str, range(MAX_GPUS))) if granted is None else re.findall(r"[^,\s]+", granted)
    names = list(takewhile(lambda name: name != "-1", dict.fromkeys(names)))  # CUDA reads no further than a -1
    if any(number >= len(names) for number in ids):
        limit = f"the limit is {MAX_GPUS}" if granted is None else f'CUDA_VISIBLE_DEVICES="{granted}" has {len(names)}'
        raise InputError(f"{setting.place}: resources.gpus asks for more than there are: {limit}. Ids count from 0.")
    return tuple(names[number] for number in ids)


def _devices(setting: Setting) -> tuple[str, ...]:
    addresses = _words(setting)
    if addresses == ["0"]:
        return ()
    if len(addresses) == 1 and re.fullmatch(r"[0-9]{1,3}", addresses[0]):
        raise InputError(f"{setting.place}: resources.devices takes addresses. Write it like [http://127.0.0.1:7100].")
    if any("@" in address for address in addresses):  # said here, since later messages quote addresses
        raise InputError(f"{setting.place}: an address holds a password, which the runs would store. Remove it.")
    _refuse_twins(setting, map(identity, addresses))
    return tuple(addresses)


def _words(setting: Setting) -> list[str]:
    items = setting.value if isinstance(setting.value, list) else [setting.value]
    return [word for item in items for word in re.findall(r"[^,;\s]+", str(item))]


def _count(setting: Setting) -> int | None:
    """A bare number is a count, and a list holds ids."""
    return _whole(str(setting.value).strip())


def _whole(word: str) -> int | None:
    found = re.fullmatch(r"\+?([0-9]{1,18})(\.0+)?", word)
    return int(found[1]) if found else None


def _numbers(setting: Setting, example: str) -> list[int]:
    numbers = []
    for word in _words(setting):
        if (number := _whole(word)) is None:
            name = ".".join(setting.key)
            raise InputError(f"{setting.place}: {name} holds {word!r:.40}. Give whole numbers from 0, like {example}.")
        numbers.append(number)
    _refuse_twins(setting, numbers)
    return numbers


def _refuse_twins(setting: Setting, items: Iterable[object]) -> None:
    if twins := [item for item, count in Counter(items).items() if count > 1]:
        raise InputError(f"{setting.place}: {'.'.join(setting.key)} lists {twins[0]} twice. Keep one.")
