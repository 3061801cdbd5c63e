"""Users' own labels: a CSV or JSON Lines file with one labelled action in each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from prm.labels import GOOD, SPLITS, Label, LabelledEpisode, LabelledStep
from rollout.data.episodes import check_order, episodes_of
from rollout.data.mistakes import BadRows, listing_bad_rows
from rollout.data.rows import Row, read_rows
from rollout.data.values import MAX_STEPS, read_screen, read_shown_action
from rollout.seeds import derive_seed
from rollout.types import Candidate, Screen, next_state

_SPLIT_NAMES = {name: name for name in SPLITS} | {"val": "validation", "valid": "validation", "dev": "validation"}


@dataclass(frozen=True)
class _Judged:
    row: Row
    screen: Screen
    label: Label
    executed: bool | None


def read_table(path: Path, images: Path | None = None) -> Iterator[LabelledEpisode]:
    """Without an "episode" column, each screen stands alone, with no history."""
    return (episode for _, episode in read_tables([path], images))


def read_tables(paths: Sequence[Path], images: Path | None = None) -> Iterator[tuple[Path, LabelledEpisode]]:
    """After a bad row it gives no more episodes, and reads on to list the others."""
    with listing_bad_rows() as bad:
        tables = _Tables(bad, images)
        for path in paths:
            with bad.noted():
                for rows in episodes_of(read_rows(path, bad), _episode_key, bad):
                    if episode := tables.episode(path, rows):
                        yield path, episode


@dataclass
class _Tables:
    """Remembers what later rows must agree with."""

    bad: BadRows
    images: Path | None
    splits: dict[str, str] = field(default_factory=dict)
    verdicts: dict[int, tuple[bool, str]] = field(default_factory=dict)

    def episode(self, path: Path, rows: list[Row]) -> LabelledEpisode | None:
        screens = [list(own) for _, own in groupby(rows, _screen_key)]
        if len(screens) > MAX_STEPS:
            raise screens[MAX_STEPS][0].error(f"its episode is past the limit of {MAX_STEPS} steps", "Split it")
        check_order([own[0] for own in screens], self.bad)
        task, template = self._common(rows, "task") or rows[0].text("instruction"), self._common(rows, "template")
        steps: list[LabelledStep] = []
        for number, own in enumerate(screens, 1):
            if len(judged := self._screen(path, own, task, number)) == len(own):
                with self.bad.noted():
                    chosen = _executed(judged, goes_on=number < len(screens))
                    state = next_state(steps, own[0].text("instruction"), judged[0].screen)
                    steps.append(LabelledStep(state, chosen, tuple(each.label for each in judged)))
        if self.bad:
            return None
        name = rows[0].identifier("episode") or rows[0].name
        return LabelledEpisode(name, task, template, tuple(steps), self.splits[task])

    def _common(self, rows: list[Row], name: str) -> str:
        """What an episode's rows give in a column. One of them is enough."""
        found = ""
        for row in rows:
            with self.bad.noted():
                own = row.identifier(name)
                if own and own != (found := found or own):
                    raise row.error(f'"{name}" is "{own:.60}", and was "{found:.60}" before', "Give an episode one")
        return found

    def _screen(self, path: Path, rows: list[Row], task: str, number: int) -> list[_Judged]:
        """The good ones among a screen's rows."""
        judged: list[_Judged] = []
        screen = None
        for row in rows:
            with self.bad.noted(), row.reading():
                row.need("instruction")
                screen = screen or read_screen(row.need("image"), self.images or path.parent)
                action = read_shown_action(row.need("action"), screen.size)
                candidate = Candidate(row.text("text") or str(action), action)
                label = Label(candidate, row.share("label"), row.text("source") or f"file:{path.name}")
                if self.splits.setdefault(task, _split(row)) != _split(row):
                    raise row.error(f'the task "{task:.60}" is in two splits', "Give all its rows the same split")
                self._check_agrees(row, label, (row.identifier("episode"), number, screen.digest))
                judged.append(_Judged(row, screen, label, _is_executed(row)))
        return judged

    def _check_agrees(self, row: Row, label: Label, where: object) -> None:
        key = derive_seed(where, row.text("instruction"), label.candidate.action, label.candidate.text)
        good, place = self.verdicts.setdefault(key, (label.value >= GOOD, row.place))
        if good != (label.value >= GOOD):
            cause = f"contradicts {place}, where the same action on the same screen is {'good' if good else 'bad'}"
            raise row.error(cause, "Keep the right one")


def _executed(judged: list[_Judged], goes_on: bool) -> Candidate:
    """It matters only if the episode goes on, since later screens have it in their history."""
    marked = [each for each in judged if each.executed]
    if others := [each for each in marked if each.label.candidate.action != marked[0].label.candidate.action]:
        raise others[0].row.error(f"is executed, and so is {marked[0].row.place}", "Mark one action on each screen")
    possible = marked or [each for each in judged if each.executed is None]
    if goes_on and len({each.label.candidate.action for each in possible}) != 1:
        raise judged[0].row.error("no row says which action led to the next screen", 'Give that one "executed": yes')
    return (possible or judged)[0].label.candidate


def _is_executed(row: Row) -> bool | None:
    if row.get("executed") is None:
        return None
    if (share := row.share("executed")) not in (0, 1):
        raise row.error(f'"executed" is {share:g}', "Give yes or no")
    return share == 1


def _split(row: Row) -> str:
    name = row.text("split").lower()
    if name and name not in _SPLIT_NAMES:
        raise row.error(f'there is no split "{name:.40}"', f"Choose from: {', '.join(SPLITS)}")
    return _SPLIT_NAMES.get(name, "")


def _episode_key(row: Row) -> str | tuple[object, ...]:
    screen = _screen_key(row)  # even if it is not needed, so that a bad value is blamed on its own row
    return row.identifier("episode") or (*screen, row.identifier("task"))


def _screen_key(row: Row) -> tuple[object, ...]:
    return row.identifier("step"), row.get("image"), row.text("instruction")
