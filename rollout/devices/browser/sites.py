"""Which addresses a browser may reach. A site is a scheme, a host and a port."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from rollout.devices.chromium import NOWHERE

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:]+")

Site = tuple[str, str, int]


def site_of(url: str) -> Site:
    """Raises ValueError unless it is a web address."""
    parts = urlsplit(url.strip())
    host = (parts.hostname or "").encode("idna").decode()
    if parts.scheme not in _PORTS or not _HOST.fullmatch(host):
        raise ValueError("it is no web address")
    return parts.scheme, f"[{host}]" if ":" in host else host, parts.port or _PORTS[parts.scheme]


class Sites:
    def __init__(self, urls: Iterable[str]) -> None:
        self.sites = sorted(set(map(site_of, urls)))
        origins = (f"{scheme}://{host}" + f":{port}" * (port != _PORTS[scheme]) for scheme, host, port in self.sites)
        self.outside = re.compile(rf"^(?!(?:{'|'.join(map(re.escape, origins))})/)")

    def __contains__(self, url: str) -> bool:
        return not self.outside.match(url.removeprefix("blob:"))

    @property
    def proxy(self) -> dict[str, Any]:
        """All else goes to a proxy that is not there. Playwright's routes would miss redirects and WebSockets."""
        direct = ["<-loopback>", *(f"{host}:{port}" for _, host, port in self.sites)]
        return {"server": f"http://{NOWHERE}", "bypass": ",".join(direct)}
