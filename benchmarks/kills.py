"""Kills a trainer again and again, reads all of its folder each time, and compares its end with an unbroken run's.

Half of the kills come at a random time after the start, and half at a random time in a save. With --small-disk, a
folder on a disk of about 300 MB that nothing else uses, the run lives there and the disk is also filled under it.
"""

import argparse
import json
import logging
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random

import torch
from report import report
from safetensors.torch import load_file
from stand_ins import forking
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from coach.api import read_episodes, read_metrics
from coach.recipe.loading import load_recipe
from coach.storage.checkpoints import read_progress
from coach.storage.provenance import read_provenance
from coach.storage.runs import METRICS_FILE, Run, list_checkpoints
from coach.storage.scores import read_scores
from rollout.types import Screen

SETTINGS = (
    *("collection.episodes=2", "device.count=2", "tasks.max_steps=4", "eval={episodes: 2, every: 3, tests: none}"),
    "algorithm={candidates: 4, replay: 1, replay_window: 2, rounds: 1, contested_only: false}",
    *("actor.epochs=1", "storage.episodes_gb=0.0004", "budget.iterations=1000000"),
)
FULL_DISKS = 5


class Trial:
    def __init__(self, run: Run, scratch: Path) -> None:
        self.run, self.scratch, self.log, self.rows = run, scratch, scratch / "log", list[dict[str, float]]()

    def command(self, *more: str) -> list[str]:
        return ["-m", "coach.train", "phone", *SETTINGS, *more, "--out", str(self.run.folder)]

    def start_until(self, condition: Callable[[], bool]):
        process = forking.start(self.command(), self.scratch, self.log)
        while not condition():
            assert process.is_alive(), self.log.read_text()
            time.sleep(0.001)
        return process

    def until_a_new_row(self):
        saved = self.run.latest()
        return self.start_until(lambda: self.run.latest() != saved)

    def inspect(self) -> int:
        """Raises if anything cannot be read. Returns how many logged iterations are gone, or have no checkpoint."""
        run = self.run
        if run.recipe_file.exists():
            load_recipe(run.recipe_file)
        read_provenance(run)
        for checkpoint in list_checkpoints(run.checkpoints):
            read_progress(checkpoint)
            assert len([load_file(path) for path in checkpoint.glob("*.safetensors")]) == 3  # with the probes
        for episode in read_episodes(run.folder) if run.episodes.folder.exists() else ():
            assert all(Screen.of(step.state.screenshot) == step.state.screen for step in episode.steps)
        for batch in run.episodes.batches():
            read_scores(run.episodes, batch)
        earlier, self.rows = self.rows, read_metrics(run.folder) if (run.folder / METRICS_FILE).exists() else []
        saved = int(latest.name) if (latest := run.latest()) else -1
        # The first row gains figures when the starting policy is measured.
        now = {row["iteration"]: row for row in self.rows}
        gone = [row for row in earlier if not row.items() <= now.get(row["iteration"], {}).items()]
        return len(gone) + sum(row["iteration"] > saved for row in self.rows)


def kill_repeatedly(trial: Trial, kills: int, rng: Random, seconds: float) -> Counter[str]:
    counts, partial = Counter[str](), trial.run.checkpoints / ".partial"

    def stamp() -> int:
        with suppress(FileNotFoundError):
            return partial.stat().st_mtime_ns
        return 0

    for number in range(kills):
        if number % 2:
            left = stamp()  # by the last kill
            process = trial.start_until(lambda left=left: stamp() not in (0, left))
            time.sleep(rng.uniform(0, 0.05))
        else:
            process = trial.start_until(lambda: True)
            time.sleep(rng.uniform(0, seconds))
        process.kill()
        process.join()
        assert process.exitcode == -9, trial.log.read_text()
        counts.update(kills=1, in_a_save=bool(number % 2 and partial.exists()), iterations_lost=trial.inspect())
    return counts


def fill_the_disk(trial: Trial, rng: Random) -> Counter[str]:
    counts, filler = Counter[str](), trial.run.folder.with_name("filler")
    for number in range(FULL_DISKS):
        process = trial.until_a_new_row()
        time.sleep(rng.uniform(0, 0.5))
        with filler.open("wb", buffering=0) as file:
            while process.is_alive():  # takes whatever the run frees too, but for 1 MB every other time
                with suppress(OSError):
                    os.posix_fallocate(
                        file.fileno(), 0, filler.stat().st_size + shutil.disk_usage(filler).free - number % 2 * 2**20
                    )
                time.sleep(0.001)
        filler.unlink()
        said = trial.log.read_text()
        clean = process.exitcode == 1 and "space" in said.rpartition("Stopped:")[2] and "Traceback" not in said
        counts.update(times=1, stopped_with_a_message=clean, iterations_lost=trial.inspect())
    return counts


def second_trainer(trial: Trial) -> dict[str, object]:
    first = trial.until_a_new_row()
    status, said = forking.run(trial.command(), trial.scratch, trial.scratch / "second")
    unharmed = first.is_alive()
    first.terminate()
    first.join()
    return {"status": status, "names_the_cause": "another trainer is using it" in said, "first_went_on": unharmed}


def same_end(broken: Trial, unbroken: Trial) -> dict[str, object]:
    last, ends = read_metrics(broken.run.folder)[-1]["iteration"] + 2, []
    for trial in (broken, unbroken):
        status, said = forking.run(trial.command(f"budget.iterations={last}"), trial.scratch, trial.log, timeout=3600)
        assert (status, trial.inspect()) == (0, 0), f"status {status}: {said}"
        tensors = {
            (p.name, key): value.nan_to_num(-1)  # a step may have no label
            for p in trial.run.latest().glob("*.safetensors")
            for key, value in load_file(p).items()
        }
        ends.append((tensors, [{key: row[key] for key in row if "seconds" not in key} for row in trial.rows]))
    (weights, rows), (wanted_weights, wanted_rows) = ends
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it would announce each resume
    board = EventAccumulator(str(broken.run.folder / "tensorboard")).Reload()
    return {
        "iterations": last,
        "same_weights_and_optimizers": all(torch.equal(weights[key], value) for key, value in wanted_weights.items()),
        "same_metrics": rows == wanted_rows,
        "tensorboard_has_each_iteration": {e.step for e in board.Scalars("iteration")} == set(range(last + 1)),
        "finished": json.loads(broken.run.summary_file.read_text())["finished"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, metavar="DIR")
    parser.add_argument("--save", action="store_true", help="write results/kills.json")
    arguments = parser.parse_args()
    if arguments.small_disk and shutil.disk_usage(arguments.small_disk).total > 2e9:
        parser.error("--small-disk would be filled up, and is over 2 GB. Mount a tmpfs of 300 MB for it.")

    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory(dir=arguments.small_disk) as home:
        rng, (broken, unbroken) = (
            Random(arguments.seed),
            (Trial(Run(Path(each, "run")), Path(scratch)) for each in (home, scratch)),
        )
        forking.run(["-m", "coach.train", "--help"], scratch, broken.log)  # the first start imports torch
        started = time.monotonic()
        timed = unbroken.start_until(lambda: unbroken.run.episodes.index(3).exists())
        seconds = time.monotonic() - started
        timed.kill()
        timed.join()
        shutil.rmtree(unbroken.run.folder)
        figures = dict(kill_repeatedly(broken, arguments.kills, rng, seconds))
        figures["full_disk"] = fill_the_disk(broken, rng) if arguments.small_disk else None
        figures |= {"second_trainer": second_trainer(broken), **same_end(broken, unbroken), "seed": arguments.seed}
    report("kills", figures, arguments.save)


if __name__ == "__main__":
    main()
