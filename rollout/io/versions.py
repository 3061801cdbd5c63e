"""Every stored format carries a version. One that this release does not know is refused before it is read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rollout.errors import InputError, describe


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    with reading(path):
        return check_version(json.loads(path.read_bytes()), version, path)


def check_version(record: Any, version: int, place: object) -> dict[str, Any]:
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise InputError(f"{place}: has no format version, so it is damaged or not ours. Restore it from a copy.")
    check_typed_version(record["version"], version, place)
    return record


def check_typed_version(found: object, version: int, place: object) -> None:
    if str(found).strip().removesuffix(".0") not in map(str, range(1, version + 1)):
        known = f"up to {version}" if version > 1 else version
        raise InputError(
            f"{place}: has format version {found!s:.20}, and this release reads {known}. Upgrade android-coach."
        )


@contextmanager
def reading(place: object, fix: str = "Restore it from a copy") -> Iterator[None]:
    """Blames a stored file for whatever is missing from it, or of the wrong kind."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        if isinstance(error, ValidationError):
            cause = f"{'.'.join(map(str, error.errors()[0]['loc'])) or 'a value'} is damaged"
        else:
            cause = error.strerror or str(error) if isinstance(error, OSError) else describe(error)
        raise InputError(f"{place}: cannot be read: {cause:.200}. {fix}.") from error
