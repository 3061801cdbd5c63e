"""Starts this machine's ranks and stays until they end. It needs no torch."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from coach.config.cluster import ClusterConfig
from coach.distributed.processes import GuardedProcess, usable_cores
from rollout.errors import InputError

MEETING_PLACE = "COACH_MEETING_PLACE"
GRACE_SECONDS = 60  # for the others to say why they stop, once one rank has failed


def is_rank() -> bool:
    """Whether a launcher has started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def check_machine(cluster: ClusterConfig, machine: int | None) -> int:
    if cluster.machines > 1 and not cluster.address:
        raise InputError(
            "cluster.address: several machines need a place to meet. "
            "Add cluster.address=HOST:29500, with machine 0 as HOST."
        )
    if (machine is None and cluster.machines > 1) or not 0 <= (machine or 0) < cluster.machines:
        if cluster.machines == 1:
            raise InputError(f"--machine {machine}: the recipe has one machine. Set cluster.machines, or leave it out.")
        cause = "is missing" if machine is None else f"{machine} is past the recipe's {cluster.machines} machines"
        raise InputError(f"--machine {cause}. Say which machine this is, from 0 to {cluster.machines - 1}.")
    return machine or 0


def run_ranks(cluster: ClusterConfig, machine: int, arguments: Sequence[str], stop_requests: Sequence[int]) -> int:
    """Runs the command that the arguments start with on each rank, and returns the exit status."""
    with ExitStack() as stack:
        if cluster.machines > 1 and cluster.address:
            place, host = f"tcp://{cluster.address}", cluster.address.rpartition(":")[0].strip("[]")
        else:  # a file, since torch's own meeting place listens on every interface
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="coach-"))
            place, host = Path(folder, "meeting").as_uri(), "127.0.0.1"
        count = cluster.local_ranks
        shared = {MEETING_PLACE: place, "MASTER_ADDR": host, "WORLD_SIZE": str(count * cluster.machines)}
        command, cores, ranks = [sys.executable, "-m", f"coach.{arguments[0]}", *arguments[1:]], usable_cores(), []
        env = {"OMP_NUM_THREADS": str(max(1, len(cores) // count)), **os.environ, **shared}
        for local_rank in range(count):
            own = {"RANK": str(machine * count + local_rank), "LOCAL_RANK": str(local_rank)}
            ranks.append(stack.enter_context(closing(GuardedProcess(command, cores, env | own))))
        return _watch(ranks, stop_requests)


def _watch(ranks: Sequence[GuardedProcess], stop_requests: Sequence[int]) -> int:
    deadline, asked = None, False
    while None in (statuses := [rank.poll() for rank in ranks]):
        if stop_requests and not asked:
            asked = True
            for rank in ranks:
                rank.ask_to_stop()
        if any(statuses):
            deadline = deadline or time.monotonic() + GRACE_SECONDS
            if time.monotonic() > deadline:
                break
        time.sleep(0.05)
    if (killed := 128 + signal.SIGKILL) in statuses:
        cause = f"this machine's rank {statuses.index(killed)} was killed, which is most often for want of memory"
        print(f"Stopped: {cause}. To resume from the last checkpoint, run the same command again.", file=sys.stderr)
    if stop_requests and set(statuses) == {128 + signal.SIGTERM}:
        return 128 + stop_requests[0]
    return next((status for status in statuses if status), 0)
