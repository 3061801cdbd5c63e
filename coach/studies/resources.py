"""Hands out cores, GPUs and devices so that no two runs hold the same one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from coach.config.addresses import identity, is_worker

KINDS = ("cores", "gpus", "devices")
DEFAULT_DEVICE = "the default adb device"  # which may turn out to be any serial


@dataclass(frozen=True)
class Resources:
    """What a study may use, or the part of it that one run holds."""

    cores: tuple[int, ...] = ()
    gpus: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Need:
    cores: int = 1
    gpus: int = 0
    devices: int = 0
    named: tuple[str, ...] = ()  # devices that the recipe itself names, and no other will do


def allot(
    waiting: Sequence[Need], total: Resources, running: Iterable[tuple[Need, Resources]]
) -> Iterator[tuple[int, Resources]]:
    """The index and the share of each waiting run that can start now."""
    cores, gpus = list(total.cores), list(total.gpus)
    taken: set[str] = set()

    def hold(need: Need, share: Resources) -> None:
        cores[:] = [core for core in cores if core not in share.cores]
        gpus[:] = [gpu for gpu in gpus if gpu not in share.gpus]
        taken.update(map(identity, (*share.devices, *need.named)))

    for need, share in running:
        hold(need, share)
    for index, need in enumerate(waiting):
        if not cores:
            return
        devices = _free(total.devices, taken) if need.devices else []
        share = Resources(tuple(cores[: need.cores]), tuple(gpus[: need.gpus]), tuple(devices[: need.devices]))
        short = {kind: getattr(share, kind) for kind in KINDS if len(getattr(share, kind)) < getattr(need, kind)}
        if short or len(_free(need.named, taken)) < len(need.named):
            hold(need, Resources(**short))  # or smaller runs would overtake it until the end of the study
        else:
            hold(need, share)
            yield index, share


def at_once(need: Need, total: Resources) -> int:
    """How many such runs fit side by side."""
    fits = [len(getattr(total, kind)) // getattr(need, kind) for kind in KINDS if getattr(need, kind)]
    return 1 if need.named else min(fits)


def _free(addresses: Iterable[str], taken: set[str]) -> list[str]:
    any_serial = not all(map(is_worker, taken))
    return [
        address
        for address in addresses
        if identity(address) not in taken
        and not (address == DEFAULT_DEVICE and any_serial)
        and not (DEFAULT_DEVICE in taken and not is_worker(address))
    ]
