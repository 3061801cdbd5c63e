"""Builds a page whose policy allows only its own script and style."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Environment


def render(package: str, scripts: Sequence[str], settings: dict[str, Any], **more: Any) -> Iterator[str]:
    """From the package's assets. A page with a `server` in its settings may ask that for more."""
    own = [_asset(package, name) for name in scripts]
    script = "\n".join(['"use strict";', _asset(__package__, "dom.js"), _asset(__package__, "server.js"), *own])
    style, live = _asset(__package__, "base.css") + _asset(package, "page.css"), bool(settings.get("server"))
    connect = "'self'" if live else "'none'"
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src {connect}; "
        f"img-src data:{f' {connect}' * live}; base-uri 'none'; form-action 'none'"
    )
    environment = Environment(autoescape=True)
    environment.filters["inert"] = _inert
    template = environment.from_string(_asset(package, "page.html"))
    return template.generate(settings=settings, script=script, style=style, policy=policy, **more)


def _inert(value: Any) -> str:
    """JSON without "<", which is all that could end its <script> element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _asset(package: str, name: str) -> str:
    return (files(package) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
