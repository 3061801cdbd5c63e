"""Turns a recipe's `device` section into a running pool."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from coach.config.addresses import is_worker
from coach.config.devices import DeviceConfig
from coach.config.schema import Recipe
from coach.distributed.ranks import ALONE, Ranks
from prm.scoring import PRMPart
from rollout.devices import ANDROID, load_device
from rollout.devices.base import Device
from rollout.devices.gym import browsergym
from rollout.elements import needs_elements
from rollout.errors import InputError
from rollout.formats import load_format
from rollout.hosting.isolated import IsolatedDevice
from rollout.pool import Limits, Pool
from rollout.users import User, scripted_user
from rollout.worker.client import NoAnswer, RemoteDevice

DEFAULT_COUNT = 8
TRY_THE_PHONE = "To try the library with no GPU, emulator or download, run: python -m coach.train phone"

log = logging.getLogger(__name__)


def training_needs_elements(recipe: Recipe, plugins: Sequence[PRMPart]) -> bool:
    return format_needs_elements(recipe) or any(part.caller.needs_elements for part in plugins)


def format_needs_elements(recipe: Recipe) -> bool:
    return needs_elements(load_format(recipe.format.name, recipe.format.args))


def build_pool(
    section: DeviceConfig,
    lockstep: bool = False,
    copies: int | None = None,
    samplers: int = 1,
    ranks: Ranks = ALONE,
    elements: bool = False,
    user: User = scripted_user,
) -> Pool:
    """`copies` limits how many are built of a device that has no addresses, and so is the same each time."""
    limits = Limits(
        *(section.start_timeout, section.reset_timeout, section.step_timeout, section.judge_timeout),
        *(section.retries, section.quarantine_seconds),
    )
    builders = list(_builders(section).items())
    own = [builder for index, builder in enumerate(builders) if index * ranks.size // len(builders) == ranks.rank]
    return Pool(dict(own if section.addresses else own[:copies]), limits, lockstep, samplers, elements, user)


@contextmanager
def open_pool(section: DeviceConfig, strict: bool = False, ranks: Ranks = ALONE, **options: Any) -> Iterator[Pool]:
    """This rank's devices. One that does not start is tried again later, unless that is `strict` or none starts."""
    with build_pool(section, ranks=ranks, **options) as pool:
        failed = ranks.merge(pool.start())
        offers = [templates for templates in ranks.gather(list(pool.templates)) if templates]
        ranks.together(partial(report_failures, section, failed, fatal=strict or not offers))
        if not offers:
            raise ranks.agree(InputError(f"device.name: {section.name} offers no task. Give it a template."))
        if any(templates != offers[0] for templates in offers):
            raise ranks.agree(
                InputError("device: the ranks' devices offer different tasks. Start all with the same arguments.")
            )
        pool.templates = offers[0]
        yield pool


def report_failures(section: DeviceConfig, failed: Mapping[str, Exception | str], fatal: bool) -> None:
    if not failed:
        return
    lines = [
        f"device.addresses: {name}: {cause}" if section.addresses else str(cause) for name, cause in failed.items()
    ]
    message = "\n".join(dict.fromkeys(filter(None, [*lines, how_to_start_workers(section, failed)])))
    if fatal:
        raise InputError(message)
    _warn_once(message)


@cache
def _warn_once(message: str) -> None:
    """A run opens its devices twice: to check them, and to use them."""
    log.warning("%s\nGoing on with the other devices.", message)


def how_to_start_workers(section: DeviceConfig, failed: Mapping[str, Exception | str]) -> str:
    """Empty unless a worker did not answer."""
    if not any(isinstance(cause, NoAnswer) for cause in failed.values()):
        return ""
    start = f"  Start each worker on its device's machine: python -m rollout.worker {section.name} --port PORT"
    if section.name == "androidworld":
        compose = "docker compose -f examples/androidworld/compose.yaml up -d"
        return f"{start}\n  or start emulators and workers together: {compose} (see docs/androidworld.md)"
    return start + (" checkout=PATH (see docs/environments.md)" if section.name == "androidlab" else "")


def _builders(section: DeviceConfig) -> dict[str, Callable[[], Device]]:
    # These benchmarks change global state, so they always get a process of their own.
    alone = section.name in ("androidworld", "androidlab") or browsergym.PREFIX in str(section.args.get("id"))
    local = IsolatedDevice if section.isolate or alone else load_device
    if not section.addresses:
        label = section.name.rpartition(":")[2]
        count = 1 if section.name in ANDROID else section.count or DEFAULT_COUNT
        return {f"{label}#{number + 1}": partial(local, section.name, section.args) for number in range(count)}
    return {
        address: partial(RemoteDevice, address, section.name)
        if is_worker(address)
        else partial(local, section.name, section.args | {"serial": address})
        for address in section.addresses[: section.count]
    }
