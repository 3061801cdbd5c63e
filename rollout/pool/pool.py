"""Hands tasks to devices and waiting screens to the policy.

All state lives on one event loop, on a thread of its own. Each device has a thread and so has the policy,
which leaves the caller free to update while collection goes on.
"""

import asyncio
import heapq
import logging
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, Self, TypeVar

from rollout.actions import Finish
from rollout.devices.base import Device
from rollout.errors import DeviceFault, InputError
from rollout.pool.handle import DeviceHandle, Limits
from rollout.pool.health import STRIKES, Health
from rollout.pool.play import Choice, Job, Turn, play, replay
from rollout.types import Episode, Task, Template
from rollout.users import User, scripted_user

T = TypeVar("T")

_DELIVERY = "delivery"

log = logging.getLogger(__name__)


@dataclass(order=True)
class _Ticket:
    place: tuple[bool, int]  # urgent first, then as submitted
    job: Job = field(compare=False)
    result: Future[list[Episode]] = field(default_factory=Future, compare=False)
    tries: list[Episode] = field(default_factory=list, compare=False)


@dataclass(order=True)
class _Waiting:
    ticket: _Ticket
    turn: Turn = field(compare=False)
    choice: asyncio.Future[Choice] = field(compare=False)


class Pool:
    """In `lockstep`, nothing is handed out while any device is busy, so batches do not depend on timing."""

    def __init__(
        self,
        devices: Mapping[str, Callable[[], Device]],
        limits: Limits,
        lockstep: bool = False,
        samplers: int = 1,
        elements: bool = False,
        user: User = scripted_user,
    ) -> None:
        """`samplers` is the number of batches that the policy may work on at once."""
        self.limits, self.lockstep, self._samplers, self.user = limits, lockstep, samplers, user
        self.health = {name: Health() for name in devices}
        self.templates: Sequence[Template] = ()
        self._handles = [DeviceHandle(name, build, limits, elements) for name, build in devices.items()]
        self._idle: dict[str, DeviceHandle] = {}
        self._busy = 0  # devices in a call or a restart
        self._queue: list[_Ticket] = []
        self._waiting: list[_Waiting] = []
        self._sampling = 0  # batches
        self._numbers = count()
        self._trial_task: Task | None = None
        self._failure: BaseException | None = None
        self._open_results: set[Future[list[Episode]]] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sampler = ThreadPoolExecutor(samplers, "sampler")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="pool", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._run(self._close())
        finally:
            self._sampler.shutdown(cancel_futures=True)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def start(self) -> dict[str, Exception | str]:
        """Starts every device. Those that fail go into quarantine, and are returned with the cause."""
        return self._run(self._start())

    def on_each(self, work: Callable[[DeviceHandle], Awaitable[T]], limit: int | None = None) -> dict[str, T]:
        """Gives the idle devices to `work`, side by side. For checks, before any job is submitted."""

        async def run() -> dict[str, T]:
            handles = [handle for handle in self._handles if handle.name in self._idle][:limit]
            results = await asyncio.gather(*map(work, handles))
            return {handle.name: result for handle, result in zip(handles, results, strict=True)}

        return self._run(run())

    def submit(self, jobs: Sequence[Job], urgent: bool = False) -> list[Future[list[Episode]]]:
        """Each job's tries: any that faulted, then the last. A result raises DeviceFault once every device is gone."""
        tickets = [_Ticket((not urgent, next(self._numbers)), job) for job in jobs]
        self._loop.call_soon_threadsafe(self._enqueue, tickets)
        return [ticket.result for ticket in tickets]

    def collect(self, jobs: Sequence[Job]) -> list[list[Episode]]:
        """Plays these jobs before any others that wait."""
        return [result.result() for result in self.submit(jobs, urgent=True)]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._queue.clear()
        while self._open_results:
            self._open_results.pop().set_exception(self._failure)

    def _enqueue(self, tickets: Sequence[_Ticket]) -> None:
        for ticket in tickets:
            self._trial_task = self._trial_task or ticket.job.task
            self._open_results.add(ticket.result)
            heapq.heappush(self._queue, ticket)
        if self._failure:
            self._fail(self._failure)
        self._advance()

    def _advance(self) -> None:
        """Called whenever something has changed."""
        if self._failure or (self.lockstep and (self._busy or self._sampling)):
            return
        self._assign()
        if self._waiting and self._sampling < self._samplers and not (self.lockstep and self._busy):
            actor = self._waiting[0].ticket.job.actor
            batch = sorted(waiting for waiting in self._waiting if waiting.ticket.job.actor == actor)
            self._waiting = [waiting for waiting in self._waiting if waiting.ticket.job.actor != actor]
            self._sampling += 1
            self._spawn(self._sample(batch))

    def _assign(self) -> None:
        passed_over = []
        while self._queue and self._idle:
            ticket = heapq.heappop(self._queue)
            if name := min(self._idle.keys() - self._tried_more(ticket), default=None):
                self._busy += 1
                self._spawn(self._attempt(self._idle.pop(name), ticket))
            else:
                passed_over.append(ticket)
        for ticket in passed_over:
            heapq.heappush(self._queue, ticket)

    def _tried_more(self, ticket: _Ticket) -> set[str]:
        """A retry waits for a device that has had the task least, or one that fails fast would take every try."""
        tries = Counter(episode.device for episode in ticket.tries)
        in_service = (tries[name] for name, health in self.health.items() if not health.quarantined)
        fewest = min(in_service, default=0) if tries else 0
        return {name for name, number in tries.items() if number > fewest}

    async def _choose(self, ticket: _Ticket, turn: Turn) -> Choice:
        self._waiting.append(waiting := _Waiting(ticket, turn, self._loop.create_future()))
        self._busy -= 1
        self._advance()
        return await waiting.choice

    async def _sample(self, batch: Sequence[_Waiting]) -> None:
        turns, started = [waiting.turn for waiting in batch], time.perf_counter()
        groups = await self._loop.run_in_executor(self._sampler, batch[0].ticket.job.actor, turns)
        for waiting, candidates in zip(batch, groups, strict=True):
            if isinstance(candidates, DeviceFault):
                waiting.choice.set_exception(candidates)
            else:
                waiting.choice.set_result((candidates, time.perf_counter() - started))
        self._busy += len(batch)
        self._sampling -= 1
        self._advance()

    async def _attempt(self, handle: DeviceHandle, ticket: _Ticket) -> None:
        episode = await play(handle, ticket.job, partial(self._choose, ticket), self.user)
        health = self.health[handle.name]
        ticket.tries.append(episode)
        if episode.outcome or len(ticket.tries) > self.limits.retries:
            self._spawn(self._deliver(ticket)).set_name(_DELIVERY)
        else:
            heapq.heappush(self._queue, ticket)
        if episode.outcome:
            health.worked()
            self._trial_task = episode.task
        else:
            log.warning("%s: a fault in %s: %s", handle.name, episode.task.template, episode.fault)
            health.failed(episode.fault, strikes=len(ticket.tries) == 1)  # if it failed before, suspect the task
            self._advance()
            await handle.shut()
            while not (health.quarantined or handle.is_open):
                await self._open(handle)
        self._busy -= 1
        self._release(handle)

    async def _deliver(self, ticket: _Ticket) -> None:
        episodes = await asyncio.to_thread(ticket.job.keep, ticket.tries) if ticket.job.keep else ticket.tries
        if ticket.result in self._open_results:
            self._open_results.remove(ticket.result)
            ticket.result.set_result(episodes)

    def _release(self, handle: DeviceHandle) -> None:
        if handle.is_open:
            self._idle[handle.name] = handle
        else:
            self._spawn(self._quarantine(handle))
        self._advance()

    async def _open(self, handle: DeviceHandle, strikes: int = 1) -> None:
        try:
            await handle.open()
            self.templates = self.templates or handle.templates
            if list(handle.templates) != list(self.templates):
                await handle.shut()
                raise InputError("offers other tasks than the rest. Start every device with the same arguments.")
        except (DeviceFault, InputError) as error:
            self.health[handle.name].failed(error, strikes)

    async def _quarantine(self, handle: DeviceHandle) -> None:
        """The trial replays a task that has worked, so it costs no training task and blames no broken one."""
        health = self.health[handle.name]
        if self._trial_task:  # before the first job, the caller of start() does the reporting
            log.warning("%s is set aside: %s", handle.name, health.cause)
        while not handle.is_open:
            await asyncio.sleep(health.wait(self.limits.quarantine))
            await self._open(handle)
            trial = await replay(handle, self._trial_task, [Finish()]) if handle.is_open and self._trial_task else None
            if trial and not trial.outcome:
                health.failed(trial.fault)
                await handle.shut()
            if not handle.is_open and all(each.gone for each in self.health.values()):
                causes = "".join(f"\n  {name}: {each.cause}" for name, each in list(self.health.items())[:16])
                raise DeviceFault(f"every device is gone.{causes}\nRepair them")
        health.worked()
        log.warning("%s is back in service.", handle.name)
        self._release(handle)

    async def _start(self) -> dict[str, Exception | str]:
        await asyncio.gather(*(self._spawn(self._open(handle, STRIKES)) for handle in self._handles))
        for handle in self._handles:
            self._release(handle)
        return {handle.name: self.health[handle.name].cause for handle in self._handles if not handle.is_open}

    async def _close(self) -> None:
        self._fail(DeviceFault("the pool was closed"))
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            if task.get_name() != _DELIVERY:  # a finished episode still reaches the disk
                task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await asyncio.gather(*(handle.shut() for handle in self._handles))
        await self._loop.shutdown_default_executor()
