"""Evaluations that a benchmark plays only once, however often it is resumed."""

import json
from pathlib import Path
from typing import Any

from coach import api


def evaluate_once(run: Path, settings: dict[str, Any], kept: Path) -> dict[str, Any]:
    """Delete `kept` if the run or the settings change."""
    if not kept.exists():
        found = api.evaluate(run, settings)
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())
