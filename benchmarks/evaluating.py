"""Evaluations that a benchmark plays only once, however often it is resumed."""

import json
from pathlib import Path
from typing import Any

from coach import api
from coach.storage.runs import require_checkpoint


def evaluate_once(run: Path, settings: dict[str, Any], name: str) -> dict[str, Any]:
    """The report is kept in the run, and played again if that has trained on or the settings have changed."""
    kept, asked = run / f"{name}.json", {"checkpoint": require_checkpoint(run)[1].name, "settings": settings}
    if not kept.exists() or json.loads(kept.read_text())["asked"] != asked:
        kept.write_text(json.dumps({"asked": asked, "report": api.evaluate(run, settings)}))
    return json.loads(kept.read_text())["report"]
