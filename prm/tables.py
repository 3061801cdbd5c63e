"""Users' own labels: a CSV or JSON Lines file with one labelled action in each row."""

from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

from prm.labels import SPLITS, Label, LabelledEpisode, LabelledStep
from rollout.data.rows import Row, read_rows
from rollout.data.values import MAX_STEPS, read_action, read_screen
from rollout.types import Candidate, State, next_state

MAX_ROWS = 20_000  # of one episode
WORDS = {
    **dict.fromkeys(("true", "yes", "y", "good", "success", "correct", "positive"), 1.0),
    **dict.fromkeys(("false", "no", "n", "bad", "fail", "wrong", "negative"), 0.0),
}
_SPLIT_NAMES = {name: name for name in SPLITS} | {"val": "validation", "valid": "validation", "dev": "validation"}


def read_table(path: Path, images: Path | None = None) -> Iterator[LabelledEpisode]:
    """Without an "episode" column, each screen stands alone, with no history."""
    seen: set[str] = set()
    splits: dict[str, str] = {}
    for _, own in groupby(read_rows(path), lambda row: _text(row, "episode") or _screen_key(row)):
        rows = list(islice(own, MAX_ROWS + 1))
        first, name = rows[0], _text(rows[0], "episode")
        if len(rows) > MAX_ROWS:
            raise first.error(f"its episode is past the limit of {MAX_ROWS:,} rows", "Split the episode")
        if name in seen:
            raise first.error(f'the episode "{name}" already ended on an earlier row', "Sort the rows by episode")
        seen |= {name} - {""}
        task = _text(first, "task") or str(first.need("instruction"))
        for row in rows:
            if splits.setdefault(task, _split(row)) != _split(row):
                raise row.error(f'the task "{task:.60}" is in two splits', "Give all its rows the same split")
        steps = _steps(rows, images or path.parent, f"file:{path.name}")
        yield LabelledEpisode(name or first.place, task, _text(first, "template"), steps, splits[task])


def _steps(rows: list[Row], folder: Path, source: str) -> tuple[LabelledStep, ...]:
    steps: list[LabelledStep] = []
    previous = -float("inf")
    screens = [list(own) for _, own in groupby(rows, _screen_key)]
    if len(screens) > MAX_STEPS:
        raise screens[MAX_STEPS][0].error(f"its episode is past the limit of {MAX_STEPS} steps", "Split the episode")
    for first, *others in screens:
        with first.reading():
            if first.get("step") is not None and previous >= (previous := _number(first, "step")):
                raise first.error("its step is out of order, or has a second screenshot", "Sort the rows by step")
            state = next_state(steps, str(first.need("instruction")), read_screen(first.need("image"), folder))
        labels = [_label(row, state, source) for row in (first, *others)]
        ran = [label for row, label in zip((first, *others), labels, strict=True) if _is_executed(row)]
        steps.append(LabelledStep(state, (ran or labels)[0].candidate, tuple(labels)))
    return tuple(steps)


def _label(row: Row, state: State, source: str) -> Label:
    with row.reading():
        action = read_action(row.need("action"), state.screen.size)
    return Label(
        Candidate(_text(row, "text") or str(action), action), _share(row, "label"), _text(row, "source") or source
    )


def _is_executed(row: Row) -> bool:
    return row.get("executed") is not None and _share(row, "executed") == 1


def _share(row: Row, name: str) -> float:
    word = str(row.need(name)).lower()
    value = WORDS[word] if word in WORDS else _number(row, name)
    if not 0 <= value <= 1:
        raise row.error(f'"{name}" is {word:.40}', "Give 1 or yes, 0 or no, or a number between them")
    return value


def _number(row: Row, name: str) -> float:
    word = str(row.need(name)).replace(",", ".")
    try:
        return float(word.removesuffix("%")) / (100 if word.endswith("%") else 1)
    except ValueError:
        raise row.error(
            f'"{name}" is "{row.get(name)!s:.40}"', "Give a number" + ", yes or no" * (name != "step")
        ) from None


def _split(row: Row) -> str:
    name = _text(row, "split").lower()
    if name and name not in _SPLIT_NAMES:
        raise row.error(f'there is no split "{name:.40}"', f"Choose from: {', '.join(SPLITS)}")
    return _SPLIT_NAMES.get(name, "")


def _screen_key(row: Row) -> tuple[object, ...]:
    return row.get("step"), row.get("image"), row.get("instruction")


def _text(row: Row, name: str) -> str:
    return "" if row.get(name) is None else str(row.get(name))
