"""The one page that the server sends and that --html writes."""

from collections.abc import Iterable, Iterator
from typing import Any

from coach.pages.rendering import render

_SCRIPTS = ("filters.js", "sources.js", "marks.js", "list.js", "episode.js", "app.js")


def render_page(settings: dict[str, Any], blocks: Iterable[tuple[str, Any]] = ()) -> Iterator[str]:
    """`blocks` are named JSON values. They follow the script, so a long page starts before it is all read."""
    return render(__package__, _SCRIPTS, settings, blocks=blocks)
