"""Trains tiny Qwen-VL models through real SGLang servers on the CPU, and compares the log-probabilities.

It runs in a network namespace of its own, with only loopback, so it needs Linux, `unshare` and `ip`.
docs/cluster.md says how to install SGLang. On a CPU it needs none of its CUDA kernel packages, so one that will not
install can be left out with --no-deps. The exit status is 1 if a check fails.

The qwen2.5-vl stage uses a pretrained model's format: SGLang finds no image in text that `compact` decodes.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from report import RESULTS, STAND_INS, report

NAME, TOLERANCE, MIN_UPDATES = "sglang_check", 1e-3, 20
COMMON = [
    "sglang.cpu_servers=1",
    "tasks.train=[shop.add_to_cart, shop.remove_from_cart, chat.block_contact, travel.cancel_trip]",
    "collection.episodes=4",
    "eval.episodes=0",
]
# One round, so that every update is sent and has a line of metrics.
SSMA = "algorithm.rounds=1 algorithm.candidates=4 algorithm.replay=0 algorithm.contested_only=false "
# Overrides, and the iteration after which the server is killed. An iteration samples from the update before it.
STAGES = {
    "adapter": (SSMA + "actor.tuning=lora actor.lr=6e-4 budget.iterations=26 eval.episodes=100 eval.every=99", 10),
    "full": (SSMA + "budget.iterations=4 collection.episodes=2", 2),
    "bfloat16": (SSMA + "model.dtype=bfloat16 actor.tuning=lora budget.iterations=3 collection.episodes=2", None),
    # This model writes only nonsense. PPO still learns from that, so its adapter changes.
    "qwen2.5-vl": (
        "model.name=untrained-qwen2.5-vl format.name=ui-tars-1.5 model.max_pixels=32768 algorithm.name=ppo "
        "prm.name=none tasks.max_steps=3 actor.tuning=lora actor.lr=3e-3 budget.iterations=3",
        None,
    ),
}


def enter_namespace() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"] and not os.environ.get("COACH_IN_NAMESPACE"):
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        script = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", [*unshare, *script], os.environ | {"COACH_IN_NAMESPACE": "1"})


def read_rows(run: Path) -> list[dict[str, Any]]:
    file = run / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[1:-1]] if file.exists() else []


def run_stage(python: Path, overrides: str, kill_after: int | None, run: Path) -> dict[str, Any]:
    program = python.absolute().with_name("sglang")
    command = [sys.executable, "-m", "coach.train", "phone", *COMMON, *overrides.split(), "--out", str(run)]
    command.append(f"sglang.command={json.dumps([str(program), 'serve'])}")
    # SGLang would otherwise compile its sampler, which takes longer than all that it saves here.
    environment = {"PYTHONPATH": str(STAND_INS / "sglang_cpu"), "TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    started, kills, seen, hosts = time.perf_counter(), 0, set(), set()
    with psutil.Popen(command, env=os.environ | environment, stdout=sys.stderr) as trainer:
        while trainer.poll() is None:
            seen |= set(family := trainer.children(recursive=True))
            hosts |= {each.laddr.ip for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
            if kill_after and not kills and len(read_rows(run)) >= kill_after:
                # The guard is the trainer's child, and the server is the guard's.
                (server,) = (p for p in family if str(program) in p.cmdline() and p.ppid() != trainer.pid)
                server.kill()
                kills += 1
            time.sleep(0.5)
    if trainer.returncode:
        return {"status": trainer.returncode, "passed": False}

    rows, summary = read_rows(run), json.loads((run / "summary.json").read_text())
    left = psutil.wait_procs(list(seen), timeout=5)[1]
    figures = {
        "updates_sampled_from": sum(row["actor/grad_norm"] > 0 for row in rows[:-1]),
        "candidates": summary["candidates"],
        "largest_probe_gap": max(row["sampler/gap"] for row in rows),
        "largest_training_gap": max(row["actor/sampler_gap"] for row in rows),
        "gap_by_iteration": [float(f"{max(row['sampler/gap'], row['actor/sampler_gap']):.2g}") for row in rows],
        "kills": kills,
        "restarts": rows[-1]["sampler/restarts"],
        "listened_on": sorted(hosts),
        "processes_left": sum(process.status() != psutil.STATUS_ZOMBIE for process in left),
        "minutes": round((time.perf_counter() - started) / 60, 1),
    }
    # In bfloat16 only the run's own tolerance applies, and it would have stopped.
    passed = "model.dtype=bfloat16" in overrides or max(figures["gap_by_iteration"]) < TOLERANCE
    passed &= figures["restarts"] == kills == bool(kill_after)
    passed &= not figures["processes_left"] and figures["updates_sampled_from"] > 0
    if end := summary["end"]:
        before = max(start["success"] for start in summary["start"].values())  # the better decoding
        figures |= {"success_before": before, "success_after": end["success"], "test_episodes": end["episodes"]}
        passed &= end["success"] > before and figures["updates_sampled_from"] >= MIN_UPDATES
    return figures | {"passed": passed}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the python of SGLang's environment")
    parser.add_argument("--stage", action="append", choices=STAGES, help="run only this one (default: all)")
    parser.add_argument("--out", type=Path, help="keep the runs in this new folder")
    parser.add_argument("--save", action="store_true", help="keep the figures in results/, beside other stages'")
    arguments = parser.parse_args()
    if not arguments.python.with_name("sglang").is_file():
        parser.error(f"{arguments.python} has no sglang beside it. Install it as docs/cluster.md shows.")
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists. Name a new folder.")
    enter_namespace()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.out or Path(scratch)
        stages = {name: run_stage(arguments.python, *STAGES[name], folder / name) for name in arguments.stage or STAGES}
    file = RESULTS / f"{NAME}.json"
    earlier = json.loads(file.read_text())["stages"] if arguments.save and file.exists() else {}
    ask = "from importlib.metadata import version as v; print(*map(v, ['sglang', 'torch', 'transformers']))"
    versions = subprocess.check_output([arguments.python, "-c", ask], text=True).split()
    server = dict(zip(("sglang", "torch", "transformers"), versions, strict=True))
    report(NAME, {"stages": earlier | stages, "server": server}, arguments.save)
    return 0 if all(stage["passed"] for stage in stages.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
