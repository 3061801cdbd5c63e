"""The addresses of workers and servers, as recipes list them."""

import re
from collections.abc import Iterator, Sequence

_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?(/[\w./-]*)?", re.IGNORECASE)


def is_url(address: str) -> bool:
    return bool((url := _URL.fullmatch(address)) and int(url[2] or 0) < 2**16)


def identity(address: str) -> str:
    """The same for two spellings of one address."""
    return address.lower().rstrip("/").replace("localhost:", "127.0.0.1:")


def list_problems(addresses: Sequence[str], key_variable: str) -> Iterator[str]:
    seen = set()
    for address in addresses:
        if "@" in address:
            yield f"an address holds a password, which the run would store. Remove it, and set {key_variable}."
        elif identity(address) in seen:
            yield f"{address} is listed twice. Keep one."
        seen.add(identity(address))


def is_worker(address: str) -> bool:
    return "://" in address
