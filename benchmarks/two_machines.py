"""Trains across two network namespaces, kills one rank, and resumes. Needs root and iproute2.

The result is compared with an unbroken run on the same two machines, and with one process.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
from report import report
from safetensors.numpy import load_file

TRAIN = [sys.executable, "-m", "coach.train", "phone"]
SMALL = ["device.count=12", "algorithm.rounds=2", "actor.epochs=2", "eval={episodes: 44, every: 100, tests: none}"]


@contextmanager
def two_machines() -> Iterator[list[str]]:
    """Namespaces that reach only each other, as 10.77.0.1 and 10.77.0.2."""

    def ip(command: str) -> None:
        subprocess.run(["ip", *command.split()], check=True)

    names = [f"coach-{os.getpid()}-{machine}" for machine in range(2)]
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for machine, name in enumerate(names):
            ip(f"-n {name} address add 10.77.0.{machine + 1}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def start(names: Sequence[str], run: Path, settings: Sequence[str]) -> list[subprocess.Popen[str]]:
    command = [*TRAIN, *settings, "cluster={machines: 2, address: '10.77.0.1:29500'}", "--out", str(run)]
    return [
        subprocess.Popen(
            ["ip", "netns", "exec", name, *command, f"--machine={machine}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for machine, name in enumerate(names)
    ]


def finish(machines: Sequence[subprocess.Popen[str]]) -> None:
    for machine in machines:
        errors = machine.communicate()[1]
        assert machine.returncode == 0, errors


def successes(run: Path) -> list[float]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [round(row["eval/success"], 3) for row in rows if "eval/success" in row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zero", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=4)
    parser.add_argument("--save", action="store_true", help="write results/two-machines.json")
    arguments = parser.parse_args()
    alone = [*SMALL, f"budget.iterations={arguments.iterations}"]
    settings = [*alone, f"cluster.zero={arguments.zero}"]

    with tempfile.TemporaryDirectory() as folder, two_machines() as names:
        broken, unbroken, single = (Path(folder, name) for name in ("broken", "unbroken", "single"))
        first, second = start(names, broken, settings)
        while not (broken / "episodes" / "000002.jsonl").exists():  # so the kill comes during an update
            assert first.poll() is None and second.poll() is None, first.communicate()[1] + second.communicate()[1]
            time.sleep(0.05)
        time.sleep(0.5)
        (guard,) = psutil.Process(second.pid).children()
        guard.children()[0].send_signal(signal.SIGKILL)
        killed = time.monotonic()
        messages = [machine.communicate()[1].splitlines()[-1] for machine in (first, second)]
        stopping = time.monotonic() - killed
        resumed_from = max(int(path.name) for path in (broken / "checkpoints").glob("0*"))
        finish(start(names, broken, settings))
        finish(start(names, unbroken, settings))
        subprocess.run([*TRAIN, *alone, "--out", str(single)], check=True, capture_output=True)

        last = f"checkpoints/{arguments.iterations:06d}/actor.safetensors"
        ours, theirs = load_file(broken / last), load_file(unbroken / last)
        episodes = (broken / "episodes" / "000001.jsonl").read_text().splitlines()
        figures = {
            "zero": arguments.zero,
            "statuses_after_kill": [first.returncode, second.returncode],
            "messages_after_kill": messages,
            "seconds_to_stop": round(stopping, 1),
            "resumed_from": resumed_from,
            "iterations": json.loads((broken / "summary.json").read_text())["iteration"],
            "devices_used": len({json.loads(line)["device"] for line in episodes}),
            "largest_difference_from_unbroken": max(float(abs(ours[name] - theirs[name]).max()) for name in ours),
            "validation_success": {"two_machines": successes(broken), "one_process": successes(single)},
        }
    report("two-machines", figures, arguments.save)


if __name__ == "__main__":
    main()
