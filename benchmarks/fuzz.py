"""Fuzzes each parser in tests/parsers.py with atheris, from its samples. Needs `pip install -e ".[bench]"`.

The corpus and each parser's counts stay in --folder, so a stopped command goes on. Delete its counts to start again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import Any

import atheris
from report import report

with atheris.instrument_imports(include=["coach", "prm", "rollout"]):
    from parsers import PARSERS

    from coach.recipe.loading import dump_recipe, load_recipe
    from rollout.io.files import write_text

SLOW_SECONDS, MEMORY_MB = 60, 2048  # one input that takes more is a fault. The time is generous, for a busy machine
_WORD = re.compile(rb"""([\s:;,=()\[\]{}"\0]+)""")  # what stands between two
TOKENS = (
    *("null", "true", "1e999", "NaN", "Infinity", ".nan", "-1", "9" * 30, "1e-5", "0x1f", "[]", "{}", "~", "%"),
    *("&a ", "*a", "<<: ", "!!int ", "!!binary ", "? ", "\\ud800", "\\u0000", "\ufeff", "\r\n", "{seed}", "../"),
)


def counts_of(name: str, folder: Path) -> Counter[str]:
    return Counter(json.loads(path.read_text()) if (path := folder / f"{name}.json").exists() else {})


def fuzz(name: str, folder: Path, seconds: float) -> None:
    parser, corpus, counts = PARSERS[name], folder / name, counts_of(name, folder)
    corpus.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=folder))
    samples = parser.samples(scratch)
    accepted = deque(samples, 200)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    words = [
        *TOKENS,
        *(dump_recipe(load_recipe("phone")).replace(":", "").split() if name in ("recipes", "studies") else ()),
    ]
    entries = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in dict.fromkeys(words))
    (scratch / "words").write_text("".join(f'"{entry}"\n' for entry in entries))
    started, earlier = time.process_time(), counts["cpu_seconds"]

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        """Random bytes seldom get past a file's syntax, so half of the time one word of an accepted input changes."""
        if (rng := Random(seed)).random() < 0.5:
            return atheris.Mutate(data, most)
        parts, others = (_WORD.split(rng.choice(rng.choice((samples, accepted)))) for _ in range(2))
        new = rng.choice(words).encode() if rng.random() < 0.5 else rng.choice(others)
        parts[rng.randrange(len(parts)) // 2 * 2] = new
        return b"".join(parts)[:most]

    def run(data: bytes) -> None:
        counts["accepted" if (fine := parser.accepts(data, scratch)) else "refused"] += 1
        if fine:
            accepted.append(data)
        if (spent := earlier + int(time.process_time() - started)) > counts["cpu_seconds"]:
            counts["cpu_seconds"] = spent
            write_text(folder / f"{name}.json", json.dumps(counts))
            if spent >= seconds:
                os._exit(0)  # libFuzzer's own limit counts time on the clock

    flags = {"dict": scratch / "words", "timeout": SLOW_SECONDS, "rss_limit_mb": MEMORY_MB, "seed": 1}
    flags |= {"artifact_prefix": f"{folder / name}-", "max_len": 16384}
    atheris.Setup(
        [sys.argv[0], str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())], run, custom_mutator=mutate
    )
    atheris.Fuzz()


def result_of(name: str, folder: Path, seconds: float) -> dict[str, Any]:
    if counts_of(name, folder)["cpu_seconds"] < seconds:
        with (folder / f"{name}.log").open("w") as log:
            command = [sys.executable, __file__, "--only", name, "--folder", str(folder), "--seconds", str(seconds)]
            if subprocess.run(command, stdout=log, stderr=log).returncode:
                return {"fault": f"see {name}.log"}
    return counts_of(name, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time, for each parser")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("runs", "fuzz"))
    parser.add_argument("--only", choices=PARSERS, help="fuzz this one in the foreground")
    parser.add_argument("--save", action="store_true", help="write results/fuzz.json")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.only:
        return fuzz(arguments.only, folder, arguments.seconds)
    with ThreadPoolExecutor(arguments.jobs) as threads:
        results = dict(
            zip(PARSERS, threads.map(lambda n: result_of(n, folder, arguments.seconds), PARSERS), strict=True)
        )
    report("fuzz", {"faults": sum("fault" in each for each in results.values()), "parsers": results}, arguments.save)


if __name__ == "__main__":
    main()
