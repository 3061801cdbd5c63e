"""Calls a PRM of any form in the background, under a deadline."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Any

from prm.protocol import BadReply, read_list, read_reward, read_rewards
from rollout.elements import needs_elements
from rollout.errors import JudgeError
from rollout.plugins import locate
from rollout.types import Group, Transition

ASYNC_CONCURRENCY = 16
HUNG_WAVES = 3  # of calls that all time out, after which waiting for more would only waste hours


@dataclass(frozen=True)
class Failure:
    cause: str


Reply = list[float] | Failure


class Caller:
    def __init__(
        self, prm: Any, timeout: float | None = None, concurrency: int | None = None, batch: int | None = None
    ) -> None:
        """`batch` is the most screens that `score_batch` gets at once."""
        self.name = getattr(prm, "__name__", type(prm).__name__)
        self._single, self._batched = getattr(prm, "score", None), getattr(prm, "score_batch", None)
        self._review = review if callable(review := getattr(prm, "review", None)) else None
        self.scores, self.reviews = callable(self._batched or self._single), bool(self._review)
        self.needs_elements = needs_elements(prm)
        is_async = all(map(inspect.iscoroutinefunction, filter(None, [self._batched or self._single, self._review])))
        self._concurrency = concurrency or getattr(prm, "concurrency", None) or (ASYNC_CONCURRENCY if is_async else 1)
        self._timeout, self._batch = timeout, batch
        self._slots = asyncio.Semaphore(self._concurrency)
        self._timeouts_in_a_row = 0

    def submit(self, groups: Sequence[Group]) -> list[Future[Reply]]:
        replies: list[Future[Reply]] = [Future() for _ in groups]
        size = (self._batch or len(groups) or 1) if self._batched else 1
        for start in range(0, len(groups), size):
            part = slice(start, start + size)
            asyncio.run_coroutine_threadsafe(self._serve(groups[part], replies[part], bool(self._batched)), _loop())
        return replies

    def submit_reviews(self, moves: Sequence[Transition]) -> list[Future[Reply]]:
        """Each reply has one reward."""
        return [asyncio.run_coroutine_threadsafe(self._serve_review(move), _loop()) for move in moves]

    def try_again(self) -> None:
        """Gives a PRM that seemed hung another chance."""
        self._timeouts_in_a_row = 0

    async def _serve(self, groups: Sequence[Group], replies: Sequence[Future[Reply]], batched: bool) -> None:
        answers: Sequence[Any]
        method = "score_batch" if batched else "score"
        try:
            if batched:
                answers = read_list(await self._call(self._batched, groups), len(groups), "list", "group")
            else:
                answers = [await self._call(self._single, groups[0].state, groups[0].candidates)]
        except BaseException as error:  # sys.exit() included: a reply that never came would hang the run
            if len(groups) > 1 and not isinstance(error, _Late):  # one bad screen must not cost the others
                pairs = zip(groups, replies, strict=True)
                await asyncio.gather(*(self._serve([g], [reply], not self._single) for g, reply in pairs))
                return
            answers = [self._failure(error, method)] * len(groups)
        for group, reply, answer in zip(groups, replies, answers, strict=True):
            try:
                reply.set_result(answer if isinstance(answer, Failure) else read_rewards(answer, len(group.candidates)))
            except Exception as error:
                reply.set_result(self._failure(error, method))

    async def _serve_review(self, move: Transition) -> Reply:
        try:
            return [read_reward(await self._call(self._review, move.state, move.candidate, move.after))]
        except BaseException as error:
            return self._failure(error, "review")

    async def _call(self, method: Any, *arguments: Any) -> Any:
        async with self._slots:
            late = _Late(f"took over {self._timeout or 0:g} seconds (prm.timeout)")
            if self._timeouts_in_a_row >= HUNG_WAVES * self._concurrency:
                raise late
            try:
                async with asyncio.timeout(self._timeout) as deadline:
                    answer = await asyncio.wrap_future(_on_thread(lambda: method(*arguments)))
                    answer = await answer if inspect.isawaitable(answer) else answer
            except TimeoutError:
                if not deadline.expired():  # the PRM's own
                    raise
                self._timeouts_in_a_row += 1
                raise late from None
            self._timeouts_in_a_row = 0
            return answer

    def _failure(self, error: BaseException, method: str) -> Failure:
        where = f"{self.name}.{method}"
        if isinstance(error, BadReply | _Late):
            return Failure(f"{where} {error}")
        if isinstance(error, JudgeError):
            return Failure(f"{where}: {error}")
        return Failure(f"{where} raised {locate(error.error if isinstance(error, _Raised) else error)}")


class _Late(Exception):
    pass


@dataclass
class _Raised(Exception):
    """Carries what asyncio would treat as its own, such as StopIteration or SystemExit."""

    error: BaseException


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the process, because an async PRM's connections belong to the loop that first used them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="prm", daemon=True).start()
    return loop


def _on_thread(work: Callable[[], Any]) -> Future[Any]:
    """A thread for each call, since one that hangs cannot be stopped, only left behind."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error if isinstance(error, JudgeError) else _Raised(error))

    threading.Thread(target=run, name="prm call", daemon=True).start()
    return future
