"""Writes episodes and their screenshots into one page that needs no server."""

import base64
import os
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from coach.storage.runs import Run
from coach.viewer.catalog import Catalog
from coach.viewer.filters import Filters
from coach.viewer.page import render_page
from coach.viewer.rows import EpisodeRow
from rollout.errors import InputError
from rollout.io.files import replacing

MAX_SIDE = 1000  # pixels: about what a laptop shows, and a phone's text is still legible

_SUFFIXES = (".html", ".htm")
_SIGN, _HEAD_BYTES = b'<title>Android Coach</title>\n<link rel="icon" href="data:,">', 4096


def write_page(catalog: Catalog, filters: Filters, limit: int, path: Path) -> str:
    """Returns what to tell the user."""
    matching = list(catalog.select(filters))
    rows, left_out = matching[:limit], _left_out(len(matching), filters, limit)
    settings = catalog.heading() | {"left_out": left_out, "rows": list(map(vars, rows))}
    try:
        _check_target(path)
        with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(render_page(settings, _blocks(catalog, rows)))
    except OSError as error:
        raise InputError(f"--html {path}: cannot be written: {error.strerror}. Choose another place.") from error
    wrote = f"Wrote {len(rows):,} episode{'s' * (len(rows) != 1)} to {path} ({path.stat().st_size / 1e6:.1f} MB)."
    return f"{wrote}\n{left_out}".strip()


def _check_target(path: Path) -> None:
    if not path.exists():
        if path.suffix.lower() not in _SUFFIXES and Run(path.parent).recipe_file.is_file():
            raise InputError(f"--html {path}: could be taken for one of the run's files. End its name in .html.")
        return
    if not path.is_file():
        raise InputError(f"--html {path}: is not a file. Name one, such as episodes.html.")
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"--html {path}: would replace a file that is not a page. Choose a name that ends in .html.")
    with path.open("rb") as file:
        if (head := file.read(_HEAD_BYTES)) and _SIGN not in head.replace(b"\r", b""):
            raise InputError(f"--html {path}: is not a page of episodes, and would be lost. Choose another name.")
    if not os.access(path, os.W_OK):  # renaming over it would succeed all the same
        raise InputError(f"--html {path}: is read-only. Choose another name.")


def _left_out(matching: int, filters: Filters, limit: int) -> str:
    notes = [f"Episodes that do not match {filters} are left out."] if filters.given() else []
    if matching > limit:
        notes.append(
            f"This page holds the newest {limit:,} of {matching:,} {'matching ' * bool(notes)}episodes: "
            f"{matching - limit:,} left out by --limit {limit}. Raise it to include them."
        )
    return " ".join(notes)


def _blocks(catalog: Catalog, rows: Sequence[EpisodeRow]) -> Iterator[tuple[str, Any]]:
    """In the list's order, so that the first episode can be shown while the browser reads the rest."""
    written: set[str] = set()
    for row in tqdm(rows, unit="episode", delay=2, leave=False, disable=None):
        episode = catalog.episode(row.iteration, row.line)
        yield f"episode-{row.iteration}-{row.line}", episode
        for digest in (str(step["screen"]) for step in episode["steps"]):
            if digest not in written:
                written.add(digest)
                yield f"screen-{digest}", _data_url(catalog, row.iteration, digest)


def _data_url(catalog: Catalog, iteration: int, digest: str) -> str:
    kind, content = "png", catalog.screenshot(iteration, digest)
    try:
        with Image.open(BytesIO(content), formats=["PNG"]) as stored:
            image = stored.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{catalog.store.beside(iteration, f'{digest}.png')}: cannot be read: it is not a whole PNG file. "
            "Restore it from a copy, or choose other --iterations."
        ) from error
    if max(image.size) > MAX_SIDE:
        image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.HAMMING)
        image.save(shrunk := BytesIO(), "WEBP", quality=80, method=2)
        kind, content = "webp", shrunk.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
