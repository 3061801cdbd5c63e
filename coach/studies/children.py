"""One run's trainer, as a process confined to its share of the resources."""

import os
import subprocess
import sys
from contextlib import suppress

from coach.recipe import dump_recipe
from coach.schema import Recipe
from coach.studies import guard
from coach.studies.resources import Resources
from coach.studies.trials import Trial, read_tail
from rollout.hosting.process import kill_group
from rollout.store import write_text

TRAIN = (sys.executable, "-m", "coach.train")
LAST_LINES = 10


class Child:
    def __init__(self, trial: Trial, share: Resources) -> None:
        self.trial, self.share = trial, share
        recipe = _confine(trial.recipe, share)
        trial.recipe_file.parent.mkdir(parents=True, exist_ok=True)
        write_text(trial.recipe_file, dump_recipe(recipe))
        command = [*TRAIN, str(trial.recipe_file.absolute()), "--out", str(trial.run.folder.absolute())]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(recipe.model.threads))
        with trial.log_file.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, ",".join(map(str, share.cores)), *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | threads | {"CUDA_VISIBLE_DEVICES": ",".join(share.gpus), "PYTHONUNBUFFERED": "1"},
                start_new_session=True,  # or Ctrl-C would reach it twice, which means "do not save"
            )

    def poll(self) -> int | None:
        return self._process.poll()

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has just ended
            self._process.stdin.write(b"\n")

    def close(self) -> None:
        """Ends the trainer and anything that it left behind, so that the share is really free."""
        assert self._process.stdin
        self._process.stdin.close()
        kill_group(self._process.pid)
        self._process.wait()

    def last_lines(self) -> list[str]:
        """Of this attempt, with only the last drawing of each progress bar."""
        lines = read_tail(self.trial.log_file, self._log_start).split("\n")
        return [line.rstrip().rpartition("\r")[2][:500] for line in lines if line.strip()][-LAST_LINES:]


def _confine(recipe: Recipe, share: Resources) -> Recipe:
    cores = len(share.cores)
    model = recipe.model.model_copy(update={"threads": min(recipe.model.threads or cores, cores)})
    device = recipe.device.model_copy(update={"addresses": list(share.devices) or recipe.device.addresses})
    return recipe.model_copy(update={"model": model, "device": device})
