"""A folder of single episodes, as `play` and `record` write it."""

from filelock import FileLock

from coach.storage.runs import LOCK_FILE, Run
from rollout.errors import InputError
from rollout.types import Episode


def open_for_episodes(out: Run) -> None:
    if out.recipe_file.exists():
        raise InputError(
            f"--out {out.folder}: is a training run, which this episode is no part of. Choose another folder."
        )
    try:
        out.episodes.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out.folder}: cannot be created: {error.strerror}. Choose another.") from error


def add_episode(out: Run, episode: Episode) -> None:
    with FileLock(out.folder / LOCK_FILE):
        out.episodes.write(max(out.episodes.begun(), default=0) + 1, [episode])
