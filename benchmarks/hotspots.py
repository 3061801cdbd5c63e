"""Where a whole SSMA iteration's time goes, by torch operator, on the workloads of peers.py."""

import argparse

from our_side import Iteration
from report import report
from torch.profiler import ProfilerActivity, _ExperimentalConfig, profile
from workload import WORKLOADS, Workload

TOP = 8


def top_entries(workload: Workload) -> dict[str, float]:
    """Each operator's own time, as a percentage of all operators'."""
    iterate, (first, second) = Iteration(workload, full=True), workload.batches(2)
    iterate(first, 1)
    everywhere = _ExperimentalConfig(profile_all_threads=True)  # the PRM has a thread of its own
    with profile(activities=[ProfilerActivity.CPU], experimental_config=everywhere) as profiler:
        iterate(second, 2)
    times = {event.key: event.self_cpu_time_total for event in profiler.key_averages()}
    top = sorted(times, key=times.__getitem__, reverse=True)[:TOP]
    return {name: round(100 * times[name] / sum(times.values()), 1) for name in top}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--save", action="store_true", help="write results/hotspots.json")
    arguments = parser.parse_args()
    report("hotspots", {name: top_entries(WORKLOADS[name]) for name in arguments.models}, arguments.save)


if __name__ == "__main__":
    main()
