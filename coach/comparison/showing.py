"""Settings as text that is fit to publish: no absolute paths, addresses or credentials."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

HIDDEN = "(hidden)"

_ADDRESS = re.compile(r"(^|[._])(addresses|url)$", re.IGNORECASE)
_SECRET = re.compile(r"key|token|secret|pass|pw|auth|cred|cookie|header|bearer|session|sign|login|\bpin", re.IGNORECASE)
_URL = re.compile(r"([a-z][a-z0-9+.-]*://)([\w.:-]*)(.*)", re.IGNORECASE | re.DOTALL)
_NAME = re.compile(r"(?!.*[a-zA-Z0-9]{16})(?!sk-)[\w./…-]{0,48}")  # and no part of it is as long as a key


def show(key: str, settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each one's value. Those that differ only in what is left out are numbered."""
    values = [json.dumps(each.get(key), sort_keys=True) for each in settings]
    texts = [_text(_public(key, each[key])) if key in each else "-" for each in settings]
    numbers: dict[str, dict[str, int]] = {}
    for text, value in zip(texts, values, strict=True):
        alike = numbers.setdefault(text, {})
        alike.setdefault(value, len(alike) + 1)
    return [f"{t} #{numbers[t][v]}" if len(numbers[t]) > 1 else t for t, v in zip(texts, values, strict=True)]


def _text(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return " ".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _public(key: str, value: Any) -> Any:
    """A plug-in may take a credential under any name, so of its texts only plain names are shown."""
    argument = key.partition(".args.")[2]
    counts_tokens = argument.endswith("tokens") and isinstance(value, int)
    if value and (_ADDRESS.search(key) or (_SECRET.search(argument) and not counts_tokens)):
        return HIDDEN
    if isinstance(value, list):
        pairs = argument and any(isinstance(item, str) and _SECRET.search(item) for item in value)
        return HIDDEN if pairs else [_public(key, item) for item in value]  # such as [--password, sesame]
    if isinstance(value, dict):
        return {name: _public(f"{key}.{name}", item) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if url := _URL.fullmatch(value):  # a hook's path is a credential too
        return HIDDEN if "@" in value else f"{url[1]}{url[2]}{'/…' * bool(url[3])}"
    if (path := Path(value)).is_absolute():
        value = str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else f"…/{path.name}"
    return value if not argument or _NAME.fullmatch(value) else HIDDEN
