"""Peak memory and speed while reading 1,000 and 100,000 steps in each form, each in a process of its own."""

import argparse
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report import report

STEPS = 5  # of the stand-in's episode
FORMS = ("shard", "episodes.jsonl", "episodes.parquet", "steps.json", "labels")


def write(folder: Path, episodes: int) -> None:
    import pyarrow
    from pyarrow import parquet
    from stand_ins.androidcontrol import ACTIONS, GOAL, episode_row, png, write_tfrecord

    from prm.labels import Label, LabelledEpisode, LabelledStep, LabelWriter
    from rollout import Candidate, State
    from rollout.data import read_demonstrations

    write_tfrecord(folder / "shard", range(100))
    (folder / "shard").write_bytes(gzip.compress(gzip.decompress((folder / "shard").read_bytes()) * (episodes // 100)))
    row = episode_row(0)
    rows = [row | {"episode_id": number, "actions": list(map(json.dumps, ACTIONS))} for number in range(episodes)]
    (folder / "episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "episodes.parquet", row_group_size=100)
    steps = [
        {"image": f"episode_{n}-screenshot_0.png", "gt": a, "task": GOAL} for n in range(episodes) for a in ACTIONS
    ]
    (folder / "steps.json").write_text(json.dumps(steps, indent=1))
    for number in range(episodes):
        (folder / f"episode_{number}-screenshot_0.png").write_bytes(png(0))
    shown = [(s.screen, Candidate("", s.action)) for s in next(read_demonstrations(folder / "shard")).steps]
    labelled = tuple(LabelledStep(State(GOAL, screen), c, (Label(c, 1, "made up"),)) for screen, c in shown)
    (folder / "labels").mkdir()
    LabelWriter(folder / "labels", {}).add([LabelledEpisode(str(n), "", "", labelled, "test") for n in range(episodes)])


def read(path: Path) -> dict[str, float]:
    from prm import read_labels
    from rollout.data import read_demonstrations

    started = time.perf_counter()
    steps = sum(len(episode.steps) for episode in (read_labels if path.is_dir() else read_demonstrations)(path))
    speed, peak = steps / (time.perf_counter() - started), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"steps": steps, "steps_per_second": round(speed), "peak_mb": round(peak / 1024)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--write", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--save", action="store_true", help="write results/streaming.json")
    arguments = parser.parse_args()
    if arguments.read:
        return print(json.dumps(read(arguments.read)))
    if arguments.write:  # apart, because a child inherits its parent's peak
        return write(Path(arguments.write[0]), int(arguments.write[1]))
    figures: dict[str, list[dict[str, float]]] = {form: [] for form in FORMS}
    for steps in (1000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.check_call([sys.executable, __file__, "--write", folder, str(steps // STEPS)])
            for form in FORMS:
                printed = subprocess.check_output([sys.executable, __file__, "--read", Path(folder, form)])
                figures[form].append(json.loads(printed))
    report("streaming", figures, arguments.save)


if __name__ == "__main__":
    main()
