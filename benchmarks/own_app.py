"""Follows the guide docs/own-app.md, with a script as the person who records.

Its files and runs go to runs/own-app, and resume if they were stopped. Each seed's RL starts from the one warm start.
"""

import argparse
import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from subprocess import DEVNULL, PIPE
from typing import Any

from report import report

from coach import api
from rollout.devices.chromium import find_chromium

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "cafe"


@contextmanager
def serving(folder: Path, *words: str) -> Iterator[str]:
    """Yields the address that the program prints, and then presses Ctrl-C."""
    command = [sys.executable, "-u", "-m", *words]
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job would ignore it
    with subprocess.Popen(command, cwd=folder, stdout=PIPE, stderr=DEVNULL, text=True, preexec_fn=heeding) as server:
        try:
            assert server.stdout
            yield re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)


class Reader:
    def __init__(self, folder: Path, port: int, changes: dict[str, str]) -> None:
        """`changes` are made to the guide's text."""
        from stand_ins.person import guide_blocks

        self.folder, self.commands, self.port = folder, list[list[str]](), port
        shutil.copytree(EXAMPLE, folder / "examples" / "cafe", dirs_exist_ok=True)
        changes = changes | {"8000": str(port), "/usr/bin/chromium": find_chromium(None)}
        for kind, text in guide_blocks(0):
            for old, new in changes.items():
                text = text.replace(old, new)
            if named := re.match(r"# ([\w.-]+)\n", text):
                (folder / named[1]).write_text(text)
            lines = text.splitlines() if kind == "sh" else ()
            self.commands += [shlex.split(line)[2:] for line in lines if line.startswith("python -m")]
        self.seconds: dict[str, float] = json.loads(self._log.read_text()) if self._log.exists() else {}

    @contextmanager
    def app(self) -> Iterator[str]:
        with serving(self.folder, *self.commands[0][:-1]) as url:
            yield url

    def record(self, cafe: str, times: int) -> None:
        from playwright.sync_api import sync_playwright
        from stand_ins.person import demonstrate_cafe

        if "record" not in self.seconds:
            shutil.rmtree(self.folder / "runs" / "recorded", ignore_errors=True)
            with self._timed("record"), serving(self.folder, *self.commands[1]) as url, sync_playwright() as driver:
                demonstrate_cafe(driver.chromium.launch(executable_path=find_chromium(None)), url, cafe, times)

    def run(self, name: str, words: Sequence[str]) -> str:
        with self._timed(name):
            return subprocess.check_output([sys.executable, *words], cwd=self.folder, text=True)

    @property
    def _log(self) -> Path:
        return self.folder / "seconds.json"

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds.setdefault(name, round(time.monotonic() - started))
        self._log.write_text(json.dumps(self.seconds))


def validations(run: Path) -> dict[str, float]:
    first, *_, last = (row for row in api.read_metrics(run) if "eval/success" in row)
    return {"start": first["eval/success"], "end": last["eval/success"], "device_steps": last["device_steps"]}


def follow(reader: Reader, seeds: Sequence[int], times: int = 2) -> dict[str, Any]:
    """The whole guide on the first seed, and its RL on the others."""
    _, _, warm, rl, grpo, compare = reader.commands
    with reader.app() as cafe:
        reader.record(cafe, times)
        reader.run("warm start", ["-m", *warm])
        runs = {seed: "runs/rl" if seed == seeds[0] else f"runs/rl-{seed}" for seed in seeds}
        for seed, out in runs.items():
            reader.run(out, ["-m", *rl, f"seed={seed}", "--out", out])
        reader.run("runs/grpo", ["-m", *grpo, f"seed={seeds[0]}"])
        compared, page = reader.run("compare", ["-m", *compare]), reader.run("agent", ["agent.py"])
    results = {seed: validations(reader.folder / out) for seed, out in runs.items()}
    return {
        "gain_points": round(100 * fmean(each["end"] - each["start"] for each in results.values()), 1),
        "guide_minutes": round(sum(s for name, s in reader.seconds.items() if "rl-" not in name) / 60, 1),
        "seeds": results,
        "grpo": validations(reader.folder / "runs" / "grpo"),
        "seconds": reader.seconds,
        "compared": "grpo" in compared,
        "page_after_agent": page,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1301, 1302, 1303])
    parser.add_argument("--port", type=int, default=8000, help="for the example app")
    parser.add_argument("--save", action="store_true", help="write results/own-app.json")
    arguments = parser.parse_args()
    report("own-app", follow(Reader(Path("runs", "own-app"), arguments.port, {}), arguments.seeds), arguments.save)


if __name__ == "__main__":
    main()
