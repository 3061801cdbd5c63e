"""The one page that the server sends and that --html writes."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

from jinja2 import Environment

_SCRIPTS = ("dom.js", "filters.js", "sources.js", "marks.js", "list.js", "episode.js", "app.js")


def render_page(settings: dict[str, Any], blocks: Iterable[tuple[str, Any]] = ()) -> Iterator[str]:
    """`blocks` are named JSON values. They follow the script, so a long page starts before it is all read."""
    script, style = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)]), _asset("page.css")
    connect = "'self'" if settings["live"] else "'none'"
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src {connect}; "
        f"img-src data:{' ' + connect if settings['live'] else ''}; base-uri 'none'; form-action 'none'"
    )
    environment = Environment(autoescape=True)
    environment.filters["inert"] = _inert
    template = environment.from_string(_asset("page.html"))
    return template.generate(settings=settings, blocks=blocks, script=script, style=style, policy=policy)


def _inert(value: Any) -> str:
    """JSON without "<", which is all that could end its <script> element."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (files("coach.viewer") / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
