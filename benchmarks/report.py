"""How every benchmark reports: one JSON object as its last line, also kept in results/ on request."""

import json
import os
import platform
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"
STAND_INS = Path(__file__).resolve().parents[1] / "tests" / "stand_ins"

sys.path.append(str(STAND_INS.parent))


def run_coach(*words: object) -> None:
    """Its output stays off the report's stream, and its failure ends the benchmark."""
    command, *rest = map(str, words)
    if status := subprocess.call([sys.executable, "-m", f"coach.{command}", *rest], stdout=sys.stderr):
        sys.exit(status)


def provenance() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    names = [line for line in cpuinfo.read_text().splitlines() if "model name" in line] if cpuinfo.exists() else []
    processor = names[0].partition(":")[2].strip() if names else platform.processor()
    return {
        "command": shlex.join(["python", *("PATH" if os.path.isabs(word) else word for word in sys.argv)]),
        "hardware": f"{os.cpu_count()} cores, {processor}",
        "versions": {package: version(package) for package in ("torch", "transformers", "peft")},
    }


def report(name: str, figures: dict[str, Any], save: bool) -> None:
    result = figures | provenance()
    if save:
        (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    print(json.dumps(result))
