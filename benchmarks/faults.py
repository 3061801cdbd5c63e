"""Trains through real workers while a fifth of the episodes meet a fault, and then takes every worker away.

The devices keep their own ledger, and the run folder must agree with it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from report import STAND_INS, report
from stand_ins.unreliable import FAULTS, read_ledger
from stand_ins.workers import MARK, Worker, left_behind, restarting

from coach.recipe.loading import load_recipe
from coach.tasks.taskset import TaskSet
from rollout import Task
from rollout.devices.phone import Phone
from rollout.store import EpisodeStore

SHARE = 0.2


def plan_faults(tasks: list[Task], folder: Path, seed: int) -> None:
    rng, kinds = Random(seed), list(FAULTS)
    for index, task in enumerate(rng.sample(tasks[1:], round(SHARE * len(tasks)))):  # the first is the trial episode
        kind = kinds[index % len(kinds)]
        (folder / str(task.seed)).write_text(f"{kind} {rng.choice(FAULTS[kind])}")


def audit(run: Path, tasks: list[Task], ledger: list[tuple]) -> dict[str, Any]:
    store, summary = EpisodeStore(run / "episodes"), json.loads((run / "summary.json").read_text())
    episodes = [episode for batch in store.batches() for episode in store.read(batch)]
    stored = Counter((e.task.template, e.task.seed, e.device_steps, e.outcome.score) for e in episodes if e.outcome)
    judged = Counter(entry[1:] for entry in ledger if entry[0] == "judged")
    met = {Task(*entry[1:3]): entry[0] for entry in ledger if entry[0] in FAULTS}
    faulted, outcomes = {e.task for e in episodes if not e.outcome}, Counter(e.task for e in episodes if e.outcome)
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {
        "finished": summary["finished"],
        "episodes": len(tasks),
        "faults_met": dict(Counter(met.values())),
        "faulted_tries": len(episodes) - outcomes.total(),
        "faults_unnoticed": len(met.keys() - faulted),
        "outcomes_that_no_judge_gave": (stored - judged).total(),
        # A device's trial episodes, which finish at once and fail, belong to no iteration.
        "finished_episodes_lost": sum(n for (_, _, steps, score), n in (judged - stored).items() if steps > 1 or score),
        "tasks_without_outcome": len(set(tasks) - outcomes.keys()),
        "counted_twice": sum(count > 1 for count in outcomes.values()),
        "trained_on": sum(row.get("train/episodes", 0) for row in rows),
        "most_stale": max(row.get("train/staleness", 0) for row in rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=50, help="of 20 episodes each")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", action="store_true", help="write results/faults.json")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, run, os.environ[MARK] = Path(scratch), Path(scratch, "run"), scratch
        with ExitStack() as stack:
            served = (f"{STAND_INS / 'unreliable.py'}:Unreliable", f"folder={folder}")
            workers = [stack.enter_context(Worker(*served)) for _ in range(arguments.workers)]
            overrides = [
                f"device.addresses={','.join(worker.url for worker in workers)}",
                *(f"device.{phase}_timeout=4" for phase in ("reset", "step", "judge")),
                *(
                    "device.quarantine_seconds=0.5",
                    "collection.mode=async",
                    "collection.episodes=20",
                    "eval.episodes=0",
                ),
                *(
                    "algorithm={candidates: 4, replay: 0, rounds: 1}",
                    "storage.checkpoint_every=1000",
                ),
                *(f"budget.iterations={arguments.iterations}", f"seed={arguments.seed}"),
            ]
            chosen = TaskSet(load_recipe("phone", overrides).tasks, Phone().templates())
            tasks = chosen.for_training(arguments.seed, 1, 20 * arguments.iterations)
            plan_faults(tasks, folder, arguments.seed)
            command = [sys.executable, "-m", "coach.train", "phone", *overrides, "--out", str(run)]
            started = time.monotonic()
            with restarting(workers):
                subprocess.run(command, check=True, stdout=sys.stderr)
            figures = audit(run, tasks, read_ledger(folder)) | {"minutes": round((time.monotonic() - started) / 60, 1)}

            with subprocess.Popen([*command, "budget.iterations=10000"], stderr=subprocess.PIPE, text=True) as trainer:
                rows = run / "metrics.jsonl"
                while trainer.poll() is None and rows.read_text().count("\n") < arguments.iterations + 2:
                    time.sleep(0.1)
                for worker in workers:
                    worker.process.kill()
                said = trainer.communicate()[1]
        figures["every_device_gone"] = {
            "status": trainer.returncode,
            "names_each_cause": all(f"{w.url}: no worker answers" in said.rpartition("Stopped:")[2] for w in workers),
            "traceback": "Traceback" in said,
            "saved_the_last_update": (run / "checkpoints" / f"{rows.read_text().count(chr(10)) - 1:06d}").is_dir(),
        }
        figures["processes_left"] = left_behind(scratch)
    report("faults", figures | {"seed": arguments.seed}, arguments.save)


if __name__ == "__main__":
    main()
