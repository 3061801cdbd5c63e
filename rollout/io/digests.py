"""Tells whether files still hold what they did."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

_BLOCK = 2**16


def files_digest(files: Iterable[tuple[Path, Path]], limit: int = 2**24) -> str:
    """Of (root, file) pairs. `limit` bytes, spread over a larger file, stand for it."""
    digest = hashlib.sha256()
    for root, path in sorted(files):
        size = path.stat().st_size
        digest.update(f"{path.relative_to(root).as_posix()} {size}\n".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(_BLOCK, size // (limit // _BLOCK))):
                file.seek(offset)
                digest.update(file.read(_BLOCK))
    return digest.hexdigest()[:16]
