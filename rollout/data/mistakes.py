"""Gathers the bad rows of data files, so that they can all be corrected in one go."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollout.errors import InputError

MAX_BAD_ROWS = 100


class _Full(Exception):
    """No InputError, so that nothing notes it and reads on."""


class BadRows(list[str]):
    def add(self, error: InputError) -> None:
        if str(error) not in self:
            if len(self) == MAX_BAD_ROWS:
                raise _Full
            self.append(str(error))

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(error)


@contextmanager
def listing_bad_rows() -> Iterator[BadRows]:
    """Raises one InputError at the end, if any row was bad."""
    bad = BadRows()
    try:
        with bad.noted():
            yield bad
    except _Full:
        bad.append(f"There are more bad rows, past the limit of {MAX_BAD_ROWS} that are listed. Correct these first.")
    if bad:
        raise InputError("\n".join(bad))
