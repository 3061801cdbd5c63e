"""The estimate as text."""

from collections.abc import Mapping

from coach.sizing.footprint import Demand, Footprint
from coach.sizing.machine import GIB
from rollout.formats.frames import Size

_NAMES = {"prm": "PRM"}


def amount(size: float) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{max(1, round(size / 2**20))} MiB"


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


def _heading(name: str, demand: Demand) -> str:
    room = "" if demand.available is None else f" of {amount(demand.available)}"
    return f"{name:<30}{amount(demand.needed):>11}{room}"


def _rows(sizes: Mapping[str, float], counted: bool = True) -> list[str]:
    note = "" if counted else "  (not at the peak)"
    return [f"  {_NAMES.get(row, row):<28}{amount(size):>11}{note}" for row, size in sizes.items() if size]
