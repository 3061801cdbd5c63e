"""Keeps a task's passwords out of what leaves the device."""

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote, quote_plus

HIDDEN = "[hidden]"
SHORTEST = 4  # of a word that is only suspected. Hiding shorter ones would garble every message


def hide(text: str, secrets: Iterable[str]) -> str:
    """Call it before cutting the text short, or the start of a secret would stay."""
    forms = {form for secret in secrets for form in _spellings(secret) if form.strip()}
    return re.sub("|".join(map(re.escape, sorted(forms, key=len, reverse=True))), HIDDEN, text) if forms else text


def program_of(command: str) -> str:
    """All that a message may quote of a user's command."""
    program = re.match(r"\s*([\w./-]{1,60})(\s+\S)?(?(2)|\s*$)", command)
    return f"{program[1]}{' ...' * bool(program[2])}" if program else "..."


def arguments_of(command: str) -> list[str]:
    """Any of them may be a password, and programs repeat their arguments when they complain."""
    words = re.split(r"""[\s'"=:@&;|()`]+""", command) + command.split()
    with suppress(ValueError):
        words += shlex.split(command)
    program = program_of(command).removesuffix(" ...")
    return [word for word in words if len(word) >= SHORTEST and word != program]


def _spellings(secret: str) -> tuple[str, ...]:
    encoded = secret.encode(errors="replace")
    escaped = (repr(secret)[1:-1], json.dumps(secret)[1:-1], secret.replace("'", "'\\''"), shlex.quote(secret))
    return (secret, secret.strip(), *escaped, quote(encoded, safe=""), quote_plus(encoded))
