"""Where a key may be sent."""

import ipaddress
import socket
from urllib.parse import urlsplit

from rollout.errors import InputError


def check_route(url: str, variable: str) -> None:
    """Refuses to send the key in `variable` over the internet unencrypted."""
    parts = urlsplit(url)
    if parts.scheme == "http" and _is_public(parts.hostname or ""):
        raise InputError(
            f"{url}: is plain HTTP to a public address, so anyone on the way could read ${variable}. "
            "Use https, a private network or an SSH tunnel."
        )


def _is_public(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):  # connecting will fail too, and say so
        return False
    return any(ipaddress.ip_address(each[4][0]).is_global for each in found)
