"""One run's trainer, as a process confined to its share of the resources."""

import os
import sys

from coach.config.schema import Recipe
from coach.distributed.processes import GuardedProcess
from coach.recipe.loading import dump_recipe
from coach.studies.resources import Resources
from coach.studies.trials import Trial, read_tail
from rollout.io.files import write_text

TRAIN = (sys.executable, "-m", "coach.train")
LAST_LINES = 10


class TrialProcess(GuardedProcess):
    def __init__(self, trial: Trial, share: Resources) -> None:
        self.trial, self.share = trial, share
        recipe = _confine(trial.recipe, share)
        trial.recipe_file.parent.mkdir(parents=True, exist_ok=True)
        write_text(trial.recipe_file, dump_recipe(recipe))
        command = [*TRAIN, str(trial.recipe_file.absolute()), "--out", str(trial.run.folder.absolute())]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(recipe.model.threads))
        env = os.environ | threads | {"CUDA_VISIBLE_DEVICES": ",".join(share.gpus), "PYTHONUNBUFFERED": "1"}
        with trial.log_file.open("ab") as log:
            self._log_start = log.tell()
            super().__init__(command, share.cores, env, log)

    def last_lines(self) -> list[str]:
        """Of this attempt, with only the last drawing of each progress bar."""
        lines = read_tail(self.trial.log_file, self._log_start).split("\n")
        return [line.rstrip().rpartition("\r")[2][:500] for line in lines if line.strip()][-LAST_LINES:]


def _confine(recipe: Recipe, share: Resources) -> Recipe:
    cores = len(share.cores)
    model = recipe.model.model_copy(update={"threads": min(recipe.model.threads or cores, cores)})
    device = recipe.device.model_copy(update={"addresses": list(share.devices) or recipe.device.addresses})
    return recipe.model_copy(update={"model": model, "device": device})
