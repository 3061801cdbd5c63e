"""Divides a file's rows into episodes."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from rollout.data.mistakes import MAX_BAD_ROWS, BadRows
from rollout.data.rows import Row

MAX_ROWS = 20_000  # of one episode


def episodes_of(rows: Iterable[Row], key: Callable[[Row], Hashable], bad: BadRows) -> Iterator[list[Row]]:
    """Neighbours with the same key. Rows that have an "episode" must be together."""
    seen: set[str] = set()
    unnamed: list[Row] = []

    def keyed() -> Iterator[tuple[tuple[Hashable, str], Row]]:
        for row in rows:
            found = None
            with bad.noted():
                found = key(row), row.identifier("episode")
            if found:
                yield found, row

    for (_, name), own in groupby(keyed(), itemgetter(0)):
        episode = [row for _, row in islice(own, MAX_ROWS + 1)]
        first = episode[0]
        if len(episode) > MAX_ROWS:
            raise first.error(f"its episode is past the limit of {MAX_ROWS:,} rows", "Split it")
        if name in seen:
            bad.add(first.error(f'the episode "{name}" already ended on an earlier row', "Sort the rows by episode"))
        if name:
            seen.add(name)
        elif len(unnamed) <= MAX_BAD_ROWS:
            unnamed.append(Row(first.place, {}))
        while seen and unnamed:
            bad.add(unnamed.pop(0).error('"episode" is blank, and other rows have one', "Fill it in on every row"))
        yield episode


def check_order(screens: list[Row], bad: BadRows) -> None:
    """Takes one row for each screen of an episode."""
    if all(row.fields.get("step") in (None, "") for row in screens):
        return
    previous = -float("inf")
    for row in screens:
        with bad.noted():
            if previous >= (previous := row.number("step")):
                raise row.error("its step is out of order, or has a second screenshot", "Sort the rows by step")
