"""Times --help, recipe errors and input past each limit, from a new process's start, under 2 GB of address space."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import STAND_INS, report

# isort: split

from oversized import CASES
from stand_ins.flooding import FLOODS
from test_limits import MISTAKES

from coach.cli import build_parsers

CAP = 2 * 10**9


def timed(arguments: list[str], folder: str, status: int, says: str = "") -> float:
    started = time.perf_counter()
    ran = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(STAND_INS.parent)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
    )
    seconds, said = time.perf_counter() - started, ran.stdout + ran.stderr
    assert ran.returncode == status and says in said and "Traceback" not in said, (arguments[:4], said[-2000:])
    return round(seconds, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="write results/refusals.json")
    arguments = parser.parse_args()

    seconds: dict[str, dict[str, float]] = {"help": {}, "recipe_errors": {}, "limits": {}}
    with tempfile.TemporaryDirectory() as folder:
        for module in (*(f"coach.{name}" for name in build_parsers()[1]), "rollout.worker"):
            seconds["help"][module] = timed(["-m", module, "--help"], folder, 0, "usage:")
        for mistake in MISTAKES:
            seconds["recipe_errors"][mistake] = timed(["-m", *f"coach.{mistake}".split()], folder, 2)
        for name, (_, says) in FLOODS.items():
            script = f"from stand_ins.flooding import FLOODS; print(FLOODS[{name!r}][0]())"
            seconds["limits"][name] = timed(["-c", script], folder, 0, says)
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            case.write(Path(folder))
            seconds["limits"][name] = timed(case.command.split(), folder, 2, case.says)
    slowest = {kind: max(own.values()) for kind, own in seconds.items()}
    report("refusals", {"slowest_seconds": slowest, "seconds": seconds}, arguments.save)


if __name__ == "__main__":
    main()
