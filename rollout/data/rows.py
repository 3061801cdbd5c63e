"""Streams the rows of a data file, each with its place."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from rollout.errors import InputError
from rollout.io.documents import plain_key

MAX_ROW_BYTES = 128 * 2**20  # an episode with its screenshots
MAX_ROW_VALUES = 2_000_000
MAX_CSV_LINE = 2**20
MAX_TITLE_LINES = 20
CHUNK = 2**16

_BETWEEN_ROWS = re.compile(r"[\s,\[\]\ufeff]*")


@dataclass(frozen=True)
class Row:
    place: str  # such as "steps.csv:12"
    fields: Mapping[str, Any]

    @classmethod
    def of(cls, place: str, fields: Mapping[str, Any]) -> "Row":
        return cls(place, {plain_key(name): value for name, value in fields.items()})

    def get(self, name: str) -> Any:
        """None for a blank."""
        value = self.fields.get(name)
        return (value.strip() or None) if isinstance(value, str) else value

    def need(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            fix = "Fill it in, or remove the row" if name in self.fields else "Add that column or key"
            raise self.error(f'"{name}" is missing', fix)
        return value

    def error(self, cause: str, fix: str = "Correct or remove the row") -> InputError:
        return InputError(f"{self.place}: {cause}. {fix}.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blames the row for a value of the wrong kind."""
        try:
            yield
        except KeyError as error:
            raise self.error(f'"{error.args[0]}" is missing') from error
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError) as error:
            raise self.error(f"{error!s:.300}") from error


def read_rows(path: Path) -> Iterator[Row]:
    """The file's ending tells its form. AndroidControl's TFRecord shards have none."""
    try:
        yield from _READERS.get(path.suffix.lower(), _tfrecord_rows)(path)
    except UnicodeDecodeError as error:
        raise InputError(
            f'{path}: is not UTF-8 text. Save it as UTF-8, which a spreadsheet calls "CSV UTF-8".'
        ) from error
    except ModuleNotFoundError as error:
        raise InputError(f'{path}: needs {error.name}. In the checkout, run: pip install ".[data]"') from error
    except gzip.BadGzipFile as error:
        forms = f"a name that ends in {', '.join(_READERS)}"
        raise InputError(f"{path}: is not a whole gzip TFRecord file: {error}. Other forms need {forms}.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}. Check the path and the file.") from error


def _json_rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as file:
        for line, record in _json_objects(file, str(path)):
            yield Row.of(f"{path}:{line}", record)


def _json_objects(file: TextIO, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """JSON Lines and one big array are both objects in a row. Only one of them is in memory at a time."""
    decoder, text, start, line, open_arrays, ended = json.JSONDecoder(), "", 0, 1, 0, False
    while True:
        gap = _BETWEEN_ROWS.match(text, start)[0]  # type: ignore[index]  # it matches anywhere
        start, line, open_arrays = (
            start + len(gap),
            line + gap.count("\n"),
            open_arrays + gap.count("[") - gap.count("]"),
        )
        if start < len(text):
            if text[start] != "{":
                raise InputError(f"{name}:{line}: a row must be a JSON object, in braces. Correct or remove it.")
            try:
                record, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or len(text) - error.pos < 16
                if ended or not may_go_on:
                    raise InputError(f"{name}:{line}: is not valid JSON: {error.msg}. Correct the row.") from error
            except (RecursionError, ValueError) as error:
                raise InputError(
                    f"{name}:{line}: is past Python's limit of nesting, or of digits. Remove it."
                ) from error
            else:
                yield line, record
                start, line = end, line + text.count("\n", start, end)
                continue
        elif ended:
            if open_arrays:
                raise InputError(f"{name}:{line}: the array's brackets do not match. Is the file cut short?")
            return
        if len(text) - start > MAX_ROW_BYTES:
            raise _too_large(f"{name}:{line}")
        pending = len(text) - start
        more = file.read(max(CHUNK, min(pending, MAX_ROW_BYTES - pending)))  # doubling keeps a long row linear
        text, start, ended = text[start:] + more, 0, not more
        if text.count(",") > MAX_ROW_VALUES:  # each would take many times its bytes in memory
            raise InputError(f"{name}:{line}: is past the limit of {MAX_ROW_VALUES:,} values for a row. Split it.")


def _csv_rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        first, delimiter, header = _find_header(file, path)
        reader, line = csv.reader(_lines(file), delimiter=delimiter, skipinitialspace=True), first + 1
        try:
            for cells in reader:
                row = Row.of(f"{path}:{line}", dict(zip(header, cells, strict=False)))
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise row.error(
                        "has more cells than the header", f'Put quotes around text that holds "{delimiter}"'
                    )
                if any(map(str.strip, cells)) and list(map(plain_key, cells)) != header:
                    yield row
                line = first + 1 + reader.line_num
        except csv.Error as error:
            raise InputError(f"{path}:{line}: {error}. Close the row's quotes.") from error


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_CSV_LINE + 1):
        if len(line) > MAX_CSV_LINE:
            raise csv.Error(f"a line is past the limit of {MAX_CSV_LINE // 2**20} MB")
        yield line


def _find_header(file: TextIO, path: Path) -> tuple[int, str, list[str]]:
    """It is the first line with a column called "action", under any title."""
    for line in range(1, MAX_TITLE_LINES + 1):
        text = file.readline(CHUNK)
        for delimiter in ",;\t|":
            names = [
                plain_key(cell) for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "action" in names and len(names) > 1:
                if repeated := [name for name in names if name and names.count(name) > 1]:
                    raise InputError(f'{path}:{line}: the column "{repeated[0]}" is repeated. Rename one.')
                return line, delimiter, names
    raise InputError(
        f'{path}: has no header with a column "action". Start it with a line such as: instruction,image,action,label'
    )


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=CHUNK, pre_buffer=False, page_checksum_verification=True) as file:
            records = (record for batch in file.iter_batches(batch_size=8) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Row.of(f"{path}: row {number}", record)
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: is not a whole parquet file: {error!s:.200} Copy it again.") from error


def _tfrecord_rows(path: Path) -> Iterator[Row]:
    """A record is its length in 8 bytes, a checksum in 4, an Example, and another checksum. gzip has its own."""
    from google.protobuf.message import DecodeError
    from tfrecord.example_pb2 import Example

    with gzip.open(path) as file:
        for number in count(1):
            place = f"{path}: record {number}"
            try:
                if not (head := file.read(12)):
                    return
                if (size := int.from_bytes(head[:8], "little")) > MAX_ROW_BYTES:
                    raise _too_large(place)
                data = file.read(size)
                if len(file.read(4)) < 4:
                    raise EOFError("it is cut short")
                features = Example.FromString(data).features.feature
            except (EOFError, zlib.error, DecodeError) as error:
                raise InputError(f"{place}: is damaged: {error}. Copy the file again.") from error
            yield Row.of(place, {name: [*f.bytes_list.value, *f.int64_list.value] for name, f in features.items()})


def _too_large(place: str) -> InputError:
    return InputError(f"{place}: is over the limit of {MAX_ROW_BYTES // 2**20} MB for a row. Is it the right file?")


_READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    **dict.fromkeys((".jsonl", ".json", ".ndjson"), _json_rows),
    **dict.fromkeys((".csv", ".tsv"), _csv_rows),
    ".parquet": _parquet_rows,
}
