"""Lets only one command write a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rollout.errors import InputError

LOCK_SECONDS = 0.2  # for another command that is only looking


@contextmanager
def sole_writer(folder: Path, lock_name: str, rival: str) -> Iterator[None]:
    """Creates the folder. `rival` says who would be holding it. A kill releases it too."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / lock_name).acquire(timeout=LOCK_SECONDS)
    except Timeout as error:
        raise InputError(f"--out {folder}: {rival}. Stop it, or choose another.") from error
    except OSError as error:
        raise InputError(f"--out {folder}: cannot be created: {error.strerror}. Choose another.") from error
    with lock:
        yield
