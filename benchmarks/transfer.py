"""`coach.transfer` from the plain phone to the same phone behind the real adb server, larger and with pop-ups."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from report import report
from stand_ins.adbd import PhoneBehindAdb, adb_server, daemon, write_phone_tasks

from coach.recipe.loading import load_recipe
from coach.tasks.taskset import TaskSet
from rollout.devices.phone import Phone

SIZE, POPUPS, DEVICES = (360, 840), 0.1, 4
TRAINED_PIXELS = 96 * 224  # the tiny model has seen no other size, so screenshots are shrunk to this


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="of the phone recipe")
    parser.add_argument("--episodes", type=int, default=110)
    parser.add_argument("--save", action="store_true", help="write results/transfer.json")
    arguments = parser.parse_args()
    tasks = TaskSet(load_recipe(arguments.run / "recipe.yaml").tasks, Phone().templates())
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        serials = [stack.enter_context(daemon(PhoneBehindAdb(*SIZE, popups=POPUPS))) for _ in range(DEVICES)]
        file = write_phone_tasks(Path(home), tasks.for_evaluation("test", arguments.episodes))
        args = {"tasks": str(file), "server": stack.enter_context(adb_server(home)), "settle_seconds": 0}
        command = [sys.executable, "-m", "coach.transfer", arguments.run, "--json", "device.name=adb"]
        command += [f"device.addresses={','.join(serials)}", f"device.args={args}"]
        command += [f"eval.episodes={arguments.episodes}", f"model.max_pixels={TRAINED_PIXELS}"]
        figures = json.loads(subprocess.check_output(command))
    tests = {
        place: {when: {key: test[key] for key in ("success", "episodes", "faults")} for when, test in own.items()}
        for place, own in figures["tests"].items()
    }
    shown = {key: figures[key] for key in ("carried_over", "gains", "same_templates")}
    report("transfer", shown | {"tests": tests, "size": SIZE, "popups": POPUPS}, arguments.save)


if __name__ == "__main__":
    main()
