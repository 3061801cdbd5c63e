"""Trains for an hour while devices, workers and a PRM keep failing, and watches what the run holds on to."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

import psutil
from report import STAND_INS, report
from stand_ins.unreliable import FAULTS, read_ledger
from stand_ins.workers import MARK, Worker, left_behind, restarting

from coach.api import read_metrics

UNRELIABLE = STAND_INS / "unreliable.py"
EPISODES_MB, KEEP, WORKERS, PARTS = 8, 2, 4, 6
SETTINGS = (
    *(f"device.{phase}_timeout=4" for phase in ("reset", "step", "judge")),
    *("device.quarantine_seconds=0.5", "collection.mode=async", "collection.episodes=8", "budget.iterations=1000000"),
    "algorithm={candidates: 4, replay: 2, replay_window: 3, rounds: 1}",
    *("actor.epochs=1", "eval={episodes: 4, every: 10, tests: none}"),
    f"prm={{name: mix, timeout: 1, parts: [learned, {UNRELIABLE}:flaky_prm]}}",
    f"storage={{episodes_gb: {EPISODES_MB / 1000}, keep_checkpoints: {KEEP}}}",
    "model.vision_cache_mb=8",  # soon full, as any size is in the end
)


def megabytes(folder: Path) -> float:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total / 1e6


def held(name: str, pids: list[int]) -> dict[str, float]:
    """By these processes and all that they started."""
    totals = Counter[str]()
    for pid in pids:
        with suppress(psutil.Error):
            for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
                own = {"memory_mb": process.memory_info().rss / 1e6, "open_files": process.num_fds()}
                totals.update(own | {"threads": process.num_threads(), "processes": 1})
    return {f"{name}/{key}": totals[key] for key in ("memory_mb", "open_files", "threads", "processes")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--chance", type=float, default=0.01, help="of a fault, in each call to a device")
    parser.add_argument("--save", action="store_true", help="write results/soak.json")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, run, temporary, samples = Path(scratch), Path(scratch, "run"), Path(scratch, "tmp"), []
        temporary.mkdir()
        os.environ |= {MARK: scratch, "TMPDIR": str(temporary)}
        with ExitStack() as stack:
            served = (f"{UNRELIABLE}:Unreliable", f"folder={folder}", f"chance={arguments.chance}", "step_seconds=0.4")
            workers = [stack.enter_context(Worker(*served)) for _ in range(WORKERS)]
            stack.enter_context(restarting(workers))
            addresses = f"device.addresses={','.join(worker.url for worker in workers)}"
            command = [sys.executable, "-m", "coach.train", "phone", addresses, *SETTINGS, "--out", str(run)]
            trainer = stack.enter_context(subprocess.Popen(command, stdout=sys.stderr))
            stack.callback(trainer.terminate)
            while not (run / "metrics.jsonl").exists():
                assert trainer.poll() is None, "the run did not start"
                time.sleep(0.1)
            end = time.monotonic() + 60 * arguments.minutes
            while time.monotonic() < end:
                assert trainer.poll() is None, "the run stopped"
                sample = held("trainer", [trainer.pid]) | held("workers", [each.process.pid for each in workers])
                sample |= {f"disk/{name}_mb": megabytes(run / name) for name in ("episodes", "checkpoints")}
                sample["disk/logs_mb"] = megabytes(run / "tensorboard") + (run / "metrics.jsonl").stat().st_size / 1e6
                sample["disk/checkpoints"] = len(list(run.glob("checkpoints/[0-9]*")))
                samples.append(sample | {"disk/temporary_files": len(os.listdir(temporary))})
                print(json.dumps(samples[-1]), flush=True)
                time.sleep(2)
        rows, size = read_metrics(run), len(samples) // PARTS
        figures = {
            "minutes": arguments.minutes,
            "iterations": rows[-1]["iteration"],
            "episodes": sum(row.get("train/episodes", 0) for row in rows),
            "faults_met": dict(Counter(entry[0] for entry in read_ledger(folder) if entry[0] in FAULTS)),
            "iterations_with_prm_failures": sum(bool(row.get("prm/unscored_share")) for row in rows),
            "median_by_sixth": {
                name: [round(median(s[name] for s in samples[part * size :][:size]), 1) for part in range(PARTS)]
                for name in samples[0]
            },
            "most": {name: round(max(sample[name] for sample in samples), 2) for name in samples[0]},
            "episodes_limit_mb": EPISODES_MB,
            "status_after_sigterm": trainer.returncode,
            "processes_left": left_behind(scratch),
        }
    report("soak", figures, arguments.save)


if __name__ == "__main__":
    main()
