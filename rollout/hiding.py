"""Keeps the secrets that this process knows out of its errors, its logs and what it stores.

The list is the whole process's, because a plug-in may repeat a secret in any exception or log line, on any thread.
"""

import json
import logging
import re
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import quote

HIDDEN = "(hidden)"
SHORTEST_KEY = 8  # anything shorter is a placeholder such as "none", and is in any text

_IN_ADDRESS = re.compile(r"(://[^/\s:@]*:)(?!\$\{)[^/\s]+(?=@)")
_LOCK = threading.Lock()
_known: dict[str, re.Pattern[str]] = {}  # longest first, since one may hold another


def keep_secret(value: str, shortest: int = SHORTEST_KEY) -> None:
    """From now on it is hidden, also as Python, JSON and URLs spell it. A short one is hidden only as a whole word."""
    global _known
    with _LOCK:
        if len(value) < shortest or value in _known:
            return
        if not _known:
            _hide_in_logs()
        spellings = {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}
        any_of = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        pattern = re.compile(any_of if len(value) >= SHORTEST_KEY else rf"(?<![^\W_])(?:{any_of})(?![^\W_])")
        _known = dict(sorted([*_known.items(), (value, pattern)], key=lambda item: -len(item[0])))


def hide(text: str) -> str:
    for pattern in _known.values():
        text = pattern.sub(HIDDEN, text)
    return _IN_ADDRESS.sub(rf"\1{HIDDEN}", text)


def hide_in(value: Any) -> Any:
    """In every text of a JSON value."""
    if isinstance(value, dict):
        return {hide_in(key): hide_in(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(hide_in, value))
    return hide(value) if isinstance(value, str) else value


def _hide_in_logs() -> None:
    """A filter would miss the loggers and handlers of plug-ins and their libraries."""
    make_record = logging.getLogRecordFactory()

    def make_hidden(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        with suppress(Exception):  # a faulty call is for logging itself to report
            if (hidden := hide(message := record.getMessage())) != message:
                record.msg, record.args = hidden, ()
            if record.exc_info:
                record.exc_text = hide(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(make_hidden)
