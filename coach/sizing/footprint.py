"""A recipe's needs, beside what the machine has."""

from dataclasses import dataclass

from coach.config.schema import Recipe
from coach.sizing.disk import estimate_disk
from coach.sizing.machine import Machine
from coach.sizing.memory import RUNTIME, Memory, estimate_memory, number_width, server_bytes
from coach.sizing.shape import Shape
from coach.sizing.weights import main_memory_bytes
from coach.sizing.workload import Workload, largest_workload
from rollout.formats.frames import Size


@dataclass(frozen=True)
class Demand:
    """In bytes."""

    needed: float
    available: float | None  # None is unknown

    @property
    def excess(self) -> float:
        return 0 if self.available is None else max(0, self.needed - self.available)


@dataclass(frozen=True)
class Footprint:
    work: Workload
    memory: Memory
    main: dict[str, float]  # per machine, beside what a GPU would hold
    files: dict[str, float]
    server_share: float  # of a training GPU
    demands: dict[str, Demand]  # by resource: "gpu", "server", "main", "disk"


def estimate_footprint(recipe: Recipe, shape: Shape, screen: Size, machine: Machine) -> Footprint:
    work, ranks, sglang = largest_workload(recipe, shape, screen), recipe.cluster.local_ranks, recipe.sglang
    memory = estimate_memory(recipe, shape, work, machine.on_gpu)
    width = number_width(recipe, machine.on_gpu)
    files = estimate_disk(recipe, shape, work, screen, width)
    main = main_memory_bytes(recipe, shape, width, machine.on_gpu)
    demands, share = {"disk": Demand(sum(files.values()), machine.disk)}, 0.0
    if machine.on_gpu:
        share = sglang.memory_share if set(recipe.cluster.gpus or range(ranks)) & set(sglang.gpus) else 0
        # A server takes its share of whatever size the GPU has, and has a runtime of its own.
        own = memory.peak + RUNTIME * bool(share)
        demands["gpu"] = Demand(own + share * machine.gpu if machine.gpu else own / (1 - share), machine.gpu)
        main["runtime"] = ranks * RUNTIME
        if sglang.gpus:
            demands["server"] = Demand(server_bytes(recipe, shape, work) / sglang.memory_share, machine.gpu)
    else:
        main["ranks"] = ranks * memory.peak
    demands["main"] = Demand(sum(main.values()), machine.main)
    return Footprint(work, memory, main, files, share, demands)
