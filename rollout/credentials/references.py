"""An argument written as ${NAME} stays so in the recipe, and is read from the environment when its plug-in is built."""

import os
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from rollout.credentials.spotting import REFERENCE, ArgumentPath, credentials_in, names_credential, rewrite, written_out
from rollout.errors import InputError
from rollout.hiding import keep_secret

SHORTEST_PASSWORD = 4

LENT: dict[str, str] = {}  # what an earlier release's recipe had written out, by the variable that now stands for it


def resolve_references(section: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as the plug-in gets them. Every credential that it may now repeat is hidden from here on."""
    for name, value in os.environ.items():  # a plug-in may read its own, and AndroidWorld logs them all
        if names_credential(name, value):
            keep_secret(value.strip())
    return rewrite((section, "args"), dict(args), _resolve)


def refer_to_credentials(path: ArgumentPath, value: Any) -> Any:
    """A plain value, with a reference in place of each credential. This process can still resolve those."""
    for secret in sorted(written_out(path, value), key=len, reverse=True):
        if secret in str(value):  # unless it was part of a longer one
            value = str(value).replace(secret, f"${{{_lend(path, secret)}}}")
    return value


def variable_for(path: ArgumentPath) -> str:
    return "_".join(re.findall("[A-Z0-9]+", " ".join(part for part in path if part != "args").upper()))


def _lend(path: ArgumentPath, secret: str) -> str:
    """Two runs may have different values for one argument, and neither's server may get the other's."""
    names = (variable_for(path) + f"_{number}" * (number > 1) for number in count(1))
    return next(name for name in names if LENT.setdefault(name, secret) == secret)


def _resolve(path: ArgumentPath, value: Any) -> Any:
    # In a prompt or other free text, ${NAME} is just text.
    if isinstance(value, str) and (len(value.split()) == 1 or credentials_in(path, value)):
        value = REFERENCE.sub(lambda reference: _read(path, reference[1]), value)
    for secret in credentials_in(path, value):
        keep_secret(secret, SHORTEST_PASSWORD)
    return value


def _read(path: ArgumentPath, variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip("\r\n") or LENT.get(variable, "")):
        raise InputError(f"{'.'.join(path)}: needs the environment variable {variable}, which is not set. Export it.")
    keep_secret(value, SHORTEST_PASSWORD)
    return value
