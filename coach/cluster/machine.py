"""Starts this machine's ranks and stays until they end. It needs no torch."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from coach.schema import Cluster, Recipe
from coach.studies import guard
from coach.studies.resources import usable_cores
from rollout.errors import InputError
from rollout.hosting.process import kill_group

MEETING_PLACE = "COACH_MEETING_PLACE"
GRACE_SECONDS = 60  # for the others to say why they stop, once one rank has failed

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})")


def cluster_conflicts(recipe: Recipe) -> Iterator[tuple[tuple[str, ...], str]]:
    cluster = recipe.cluster
    if len(set(cluster.gpus)) < len(cluster.gpus):
        yield ("cluster", "gpus"), "a GPU is listed twice. Keep one."
    if cluster.gpus and cluster.local_ranks != len(cluster.gpus):
        yield ("cluster", "ranks"), f"{cluster.ranks} ranks need as many GPUs. Remove cluster.ranks or cluster.gpus."
    if cluster.offload != "none" and cluster.zero < (stage := 3 if cluster.offload == "all" else 1):
        yield ("cluster", "offload"), f'offload "{cluster.offload}" needs ZeRO. Set cluster.zero={stage}.'
    if cluster.address and not ((found := _ADDRESS.fullmatch(cluster.address)) and 0 < int(found[2]) < 2**16):
        yield ("cluster", "address"), f"{cluster.address} is no host and port. Write it like 10.0.0.1:29500."


def is_rank() -> bool:
    """Whether a launcher has started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def check_machine(cluster: Cluster, machine: int | None) -> int:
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


def run_ranks(cluster: Cluster, machine: int, arguments: Sequence[str], stop_requests: Sequence[int]) -> int:
    """Runs the command that the arguments start with on each rank, and returns the exit status."""
    with ExitStack() as stack:
        if cluster.machines > 1 and cluster.address:
            place, host = f"tcp://{cluster.address}", cluster.address.rpartition(":")[0].strip("[]")
        else:  # a file, since torch's own meeting place listens on every interface
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="coach-"))
            place, host = Path(folder, "meeting").as_uri(), "127.0.0.1"
        count = cluster.local_ranks
        shared = {MEETING_PLACE: place, "MASTER_ADDR": host, "WORLD_SIZE": str(count * cluster.machines)}
        ranks = []
        for local_rank in range(count):
            own = {"RANK": str(machine * count + local_rank), "LOCAL_RANK": str(local_rank)}
            ranks.append(_start(arguments, shared | own, count))
            stack.callback(_end, ranks[-1])
        return _watch(ranks, stop_requests)


def _start(arguments: Sequence[str], variables: dict[str, str], count: int) -> subprocess.Popen[bytes]:
    cores = usable_cores()
    guarded = [sys.executable, "-I", "-S", guard.__file__, ",".join(map(str, cores))]
    return subprocess.Popen(
        [*guarded, sys.executable, "-m", f"coach.{arguments[0]}", *arguments[1:]],
        bufsize=0,
        stdin=subprocess.PIPE,
        env={"OMP_NUM_THREADS": str(max(1, len(cores) // count)), **os.environ, **variables},
        start_new_session=True,  # or Ctrl-C would reach it twice, which means "do not save"
    )


def _watch(ranks: Sequence[subprocess.Popen[bytes]], stop_requests: Sequence[int]) -> int:
    deadline, asked = None, False
    while None in (statuses := [rank.poll() for rank in ranks]):
        if stop_requests and not asked:
            asked = True
            for rank in ranks:
                assert rank.stdin
                with suppress(OSError):  # it has just ended
                    rank.stdin.write(b"\n")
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


def _end(rank: subprocess.Popen[bytes]) -> None:
    assert rank.stdin
    rank.stdin.close()
    kill_group(rank.pid)
    rank.wait()
