"""The estimate as text."""

from collections.abc import Mapping, Sequence

from coach.sizing.duration import Duration
from coach.sizing.footprint import Demand, Footprint
from coach.sizing.machine import GIB
from rollout.formats.frames import Size

_NAMES = {"prm": "PRM"}


def amount(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{max(1, round(size / 2**20))} MiB"


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    minutes = f"{seconds / 60:.{1 if seconds < 600 else 0}f} min"
    return minutes if seconds < 7200 else f"{seconds / 3600:.{1 if seconds < 36_000 else 0}f} h"


def write_table(footprint: Footprint, screen: Size, assumed: bool) -> str:
    work, memory, demands = footprint.work, footprint.memory, footprint.demands
    gpu = demands.get("gpu")
    phases = sum(memory.update.values()), sum(memory.sampling.values())
    # Of two phases that take turns, only the larger adds to the peak.
    counted = (True, True) if memory.overlaps else (phases[0] >= phases[1], phases[0] < phases[1])
    shown = f"{work.screenshots} screenshot{'s' * (work.screenshots > 1)} of {screen[0]}x{screen[1]}"
    shown += " (assumed)" * assumed
    lines = [
        f"Estimated at the worst: prompts of {work.prompt:,} tokens with {shown}, "
        f"and {work.candidates} x {work.reply} reply tokens.",
        _heading("Each training GPU", gpu) if gpu else _heading("Each rank", Demand(memory.peak, None)),
        *_rows(memory.held),
        *_rows({f"update: {row}": size for row, size in memory.update.items()}, counted[0]),
        *_rows({f"sampling: {row}": size for row, size in memory.sampling.items()}, counted[1]),
        *_rows({"more while loading": memory.tensors - memory.working}),
        *_rows({"runtime and fragmentation": memory.peak - memory.tensors}),
    ]
    if gpu:
        lines += _rows(
            {f"SGLang's share, {footprint.server_share:.0%}": (gpu.needed - memory.peak) * bool(footprint.server_share)}
        )
    if "server" in demands:
        lines.append(_heading("Each SGLang GPU, at least", demands["server"]))
    lines += [_heading("Main memory, each machine", demands["main"]), *_rows(footprint.main)]
    lines += [_heading("Disk", demands["disk"]), *_rows(footprint.files)]
    if gpu and gpu.available is None:
        least = amount(max(gpu.needed, demands.get("server", gpu).needed))
        lines.append(
            f"It needs GPUs of {least}, and this machine has none. To check a size, set cluster.gpu_memory_gb."
        )
    return "\n".join(lines)


def write_times(stages: Sequence[Duration]) -> str:
    """The iteration that is shown is the first stage's."""
    first, rates = stages[0], stages[0].rates
    unit, total = "CPU" if rates.processor == "CPU" else "GPU", sum(stage.total for stage in stages)
    assumed = [
        f"{rates.flops / 1e12:.3g} TFLOPS and {rates.bandwidth / 1e9:,.0f} GB/s reached on each {rates.processor}",
        f"{first.steps}-step episodes",
        f"{first.reply}-token replies",
        *[f"{rates.step:g} s a step on each of {rates.devices} device{'s' * (rates.devices > 1)}"]
        * bool(first.devices),
        *["the replay and rounds of full trust"] * first.needs_trust,
    ]
    iterations = sum(stage.iterations for stage in stages)
    whole = {f"{iterations} iteration{'s' * (iterations != 1)}": sum(s.iterations * s.iteration for s in stages)}
    whole["evaluation"] = sum(stage.evaluation for stage in stages)
    limit = f"The {unit}" if first.models >= first.devices else "The devices"
    verdict = f"{limit} will be the limit: an iteration takes the {unit} {span(first.models)}"
    notes = ["Each also waits for the other."] * (max(first.models, first.devices) < first.iteration)
    notes += ["Most of the run is evaluation, which eval.episodes, eval.every and eval.tests can cut."] * (
        2 * whole["evaluation"] > total
    )
    return "\n".join(
        [
            f"Time is counted from arithmetic, not measured. It assumes {', '.join(assumed)}.",
            f"{'One iteration':<30}{span(first.iteration):>11}",
            *_time_rows(first.parts | {"devices": first.devices}),
            f"{'The whole run':<30}{total / 3600:>5.{0 if total >= 36_000 else 2}f} hours",
            *_time_rows(whole),
            verdict + (f", and the devices {span(first.devices)}." if first.devices else "."),
            *notes,
            "Shorter episodes and replies, and candidates that repeat, take less. Judges, plug-ins, checkpoints, "
            "tests on files or between stages, and the overhead of each call come on top.",
        ]
    )


def _time_rows(seconds: Mapping[str, float]) -> list[str]:
    return [f"  {row:<28}{span(each):>11}" for row, each in seconds.items() if each]


def _heading(name: str, demand: Demand) -> str:
    room = "" if demand.available is None else f" of {amount(demand.available)}"
    return f"{name:<30}{amount(demand.needed):>11}{room}"


def _rows(sizes: Mapping[str, float], counted: bool = True) -> list[str]:
    note = "" if counted else "  (not at the peak)"
    return [f"  {_NAMES.get(row, row):<28}{amount(size):>11}{note}" for row, size in sizes.items() if size]
