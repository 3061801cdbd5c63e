"""Works through a study's queue, with each trainer confined to its share of the resources."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from coach.config.schema import Recipe
from coach.distributed.processes import GuardedProcess
from coach.distributed.stopping import handling_signals
from coach.recipe.loading import dump_recipe
from coach.storage.folders import sole_writer
from coach.storage.runs import LOCK_FILE
from coach.studies.plan import Plan
from coach.studies.progress import StudyProgress
from coach.studies.resources import Resources, allot
from coach.studies.trials import Trial, read_tail
from rollout.errors import InputError
from rollout.io.files import write_text

TRAIN = (sys.executable, "-m", "coach.train")
LAST_LINES = 10

STUDY_LOCK_FILE = ".study.lock"
POLL_SECONDS = 0.1
DYING_SECONDS = 2  # for the trainers of a runner that has just been killed


@dataclass
class StudyResult:
    finished: list[Trial] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    signals: list[int] = field(default_factory=list)


class TrialProcess(GuardedProcess):
    def __init__(self, trial: Trial, share: Resources) -> None:
        self.trial, self.share = trial, share
        recipe = _confine(trial.recipe, share)
        trial.recipe_file.parent.mkdir(parents=True, exist_ok=True)
        trial.log_file.touch()  # first, since it vouches for the recipe beside it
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


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Makes this process the only one that trains under `out`."""
    with sole_writer(out, STUDY_LOCK_FILE, "another study is running there"):
        for lock in out.glob(f"*/seed-*/{LOCK_FILE}"):  # one started by hand, or one whose guard was killed too
            try:
                with FileLock(lock, timeout=DYING_SECONDS):
                    pass
            except Timeout as error:
                raise InputError(f"{lock.parent}: a trainer is still running there. Stop it, or wait.") from error
        yield


def run_queue(plan: Plan) -> StudyResult:
    progress, result = StudyProgress(plan), StudyResult()
    children: list[TrialProcess] = []
    if skipped := progress.having("finished"):
        progress.say(f"Skipping {len(skipped)} of {len(plan.trials)} runs, which are finished.")
    with handling_signals(result.signals.append):  # which raises nothing, so no child is started and then lost
        try:
            _work(plan, progress, children, result)
        finally:
            for child in children:
                child.close()
            progress.line.close()
    result.finished = progress.having("finished")
    return result


def _work(plan: Plan, progress: StudyProgress, children: list[TrialProcess], result: StudyResult) -> None:
    stopping, changed = False, True
    while len(result.signals) < 2:
        if result.signals and not stopping:
            stopping = True
            progress.say("Stopping once the runs have saved. Press Ctrl-C again to stop at once.")
            for child in children:
                child.ask_to_stop()
        if changed and not stopping:
            waiting, held = progress.having("waiting"), [(child.trial.need, child.share) for child in children]
            for index, share in allot([trial.need for trial in waiting], plan.resources, held):
                children.append(TrialProcess(waiting[index], share))
                progress.started(waiting[index], share)
        if not children:
            return
        time.sleep(POLL_SECONDS)
        ended = [child for child in children if child.poll() is not None]
        for child in ended:
            child.close()
            children.remove(child)
            progress.ended(child.trial, _judge(child, result))
        changed = bool(ended)
        progress.tick()


def _judge(child: TrialProcess, result: StudyResult) -> str:
    trial, status = child.trial, child.poll()
    if status == 0 and trial.finished():
        return "finished"
    if result.signals and status in (128 + signal.SIGINT, 128 + signal.SIGTERM):
        return "stopped"
    heading = f"{trial.name} failed with exit status {status}. The end of {trial.log_file}:"
    result.failures.append("\n    ".join([heading, *(child.last_lines() or ["(nothing)"])]))
    return "failed"


def _confine(recipe: Recipe, share: Resources) -> Recipe:
    cores = len(share.cores)
    model = recipe.model.model_copy(update={"threads": min(recipe.model.threads or cores, cores)})
    device = recipe.device.model_copy(update={"addresses": list(share.devices) or recipe.device.addresses})
    return recipe.model_copy(update={"model": model, "device": device})
