"""Questions that are put to the devices outside of episodes."""

from collections.abc import Sequence
from dataclasses import replace

from coach.collection.fleet import Fleet
from coach.collection.journal import Journal
from rollout.devices.base import Device, Teacher
from rollout.errors import DeviceFault
from rollout.pool import Pool
from rollout.pool.play import Job
from rollout.types import Episode, Task


def ask_fleet(fleet: Fleet, journal: Journal, tasks: Sequence[Task]) -> list[str]:
    """Resets the devices to each task. The journal keeps the answers, since thousands of resets take an hour."""
    keys = {task: f"says {task.template} {task.seed}" for task in tasks}

    def keep(tries: list[Episode]) -> list[Episode]:
        if state := tries[-1].last_state:
            journal.add(keys[tries[-1].task], state.instruction)
        return [replace(episode, last_state=None) for episode in tries]

    known = journal.read()
    played = fleet.collect([Job(task, 0, lambda turns: [], 0, keep) for task in tasks if keys[task] not in known])
    known = journal.read()
    if failed := next((tries[-1] for tries in played if keys[tries[-1].task] not in known), None):
        fix = f"Repair the device, or start a new run with {failed.task.template} in split.leave_out"
        raise fleet.ranks.agree(DeviceFault(f"{failed.task.template} cannot be reset: {failed.fault}. {fix}"))
    return [known[keys[task]] for task in tasks]


def pool_vocabulary(pool: Pool) -> Sequence[str]:
    def ask(device: Device) -> Sequence[str]:
        return device.vocabulary() if isinstance(device, Teacher) else ()

    (words,) = pool.on_each(lambda handle: handle.call("reset", ask), limit=1).values()
    return words


def demonstrates(fleet: Fleet) -> bool:
    own = fleet.pool.on_each(lambda handle: handle.call("reset", lambda device: isinstance(device, Teacher)), limit=1)
    return any(fleet.ranks.merge(own).values())
