"""Results that are on disk as soon as they are known, so that work on devices resumes after a kill."""

import json
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from coach.distributed.ranks import ALONE, Ranks

JOURNAL_VERSION = 1


class Journal:
    def __init__(self, folder: Path, ranks: Ranks = ALONE) -> None:
        self.folder, self.ranks, self._lock = folder, ranks, threading.Lock()

    def of(self, name: object) -> "Journal":
        """One of its own, which is cleared with this one."""
        return Journal(self.folder / str(name), self.ranks)

    def add(self, key: str, value: Any) -> None:
        """From any thread."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock, (self.folder / f"{self.ranks.rank}.v{JOURNAL_VERSION}.jsonl").open("a") as file:
            file.write("\n" + json.dumps([key, value]))  # a line that a kill cut short then spoils no other

    def read(self) -> dict[str, Any]:
        """Every rank's entries. All ranks must call."""
        self.ranks.gather(None)
        return self.ranks.merge(self._read())  # a network's disk may be late with another machine's lines

    def clear(self) -> None:
        self.ranks.once(lambda: shutil.rmtree(self.folder, ignore_errors=True))

    def _read(self) -> dict[str, Any]:
        entries = {}
        for path in self.folder.glob(f"*.v{JOURNAL_VERSION}.jsonl"):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):
                    key, entries[key] = json.loads(line)
        return entries
