import importlib
import re
import subprocess
import sys
from pathlib import Path

from surface import MODULES, PROMISED, surface

ROOT = Path(__file__).parents[1]


def test_nothing_public_has_gone_and_nothing_is_added_by_accident():
    now, promised = set(surface()), set(PROMISED.read_text().splitlines())
    assert not sorted(promised - now), (
        "users' programs rely on these. Bring them back, or if unreleased: git checkout tests/surface.txt"
    )
    assert not sorted(now - promised), "these would be public for good. If they are meant, run: make reference"


def test_the_docs_list_exactly_the_public_names():
    table = (ROOT / "docs" / "reference.md").read_text().partition("## Python names")[2]
    listed = {
        row[0]: row[1:] for line in table.splitlines() if line[:3] == "| `" for row in [re.findall("`(.+?)`", line)]
    }
    assert listed == {name: list(importlib.import_module(name).__all__) for name in MODULES}
    sources = [path for name in ("coach", "critic", "prm", "rollout") for path in (ROOT / name).rglob("*.py")]
    assert sum(bool(re.search(r"^__all__ = \[\s*\"", path.read_text(), re.M)) for path in sources) == len(MODULES)


def test_the_reference_is_what_the_schema_gives():
    made = subprocess.check_output([sys.executable, ROOT / "docs" / "reference.py"], text=True)
    assert (ROOT / "docs" / "reference.md").read_text() == made, "run: make reference"
