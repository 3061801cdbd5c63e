"""The processes of one run, and how they agree. A run on one process is the case of one rank.

Every rank runs the same program on the same episodes, and only the work is shared out. So all of them must call
these methods in the same order, from their main threads.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rollout.errors import DeviceFault, InputError, JudgeError

T = TypeVar("T")
U = TypeVar("U")

REPORTED = (InputError, DeviceFault, JudgeError, OSError)


class RankLost(ConnectionError):
    """Nothing more can be agreed, so nothing more is saved."""

    def __init__(self, cause: str = "another rank has stopped, or cannot be reached. See its output") -> None:
        super().__init__(cause)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on this machine
    machine: int = 0
    group: Any = None  # torch's, on the CPU
    agreed: list[Exception] = field(default_factory=list)  # failures that every rank has raised

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, by rank."""
        if self.size == 1:
            return [value]
        from torch import distributed

        values: list[Any] = [None] * self.size
        try:
            distributed.all_gather_object(values, value, self.group)
        except RuntimeError as error:
            raise RankLost from error
        return values

    def merge(self, own: Mapping[T, U]) -> dict[T, U]:
        return {key: value for each in self.gather(own) for key, value in each.items()}

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If one rank meets a failure that users are told about, all raise it."""
        if self.size == 1:
            return [work()]
        try:
            own: tuple[Any, Exception | None] = (work(), None)
        except REPORTED as error:
            own = (None, error)
        outcomes = self.gather(own)
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                kind = next(kind for kind in REPORTED if isinstance(failure, kind))
                everywhere = all(str(other) == str(failure) for _, other in outcomes)
                raise self.agree(failure if everywhere or not rank else kind(f"rank {rank}: {failure}"))
        return [result for result, _ in outcomes]

    def together(self, work: Callable[[], T]) -> T:
        """As `each`, for a result that stays on its rank."""
        own: list[T] = []
        self.each(lambda: own.append(work()))
        return own[0]

    def agree(self, failure: Exception) -> Exception:
        """Notes that every rank is about to raise this, so that one on each machine can speak for the rest."""
        if self.size > 1:
            self.agreed.append(failure)
        return failure

    def once(self, work: Callable[[], T]) -> T:
        """The first rank does the work, and all get its result."""
        results: list[Any] = self.each(work if self.is_main else lambda: None)
        return results[0]

    def spread(self, work: Callable[[list[T]], Sequence[U]], items: Sequence[T], owners: Sequence[int]) -> list[U]:
        """One result per item, each worked out on the rank that owns it."""
        own = [item for item, owner in zip(items, owners, strict=True) if owner == self.rank]
        results = list(map(iter, self.each(lambda: work(own) if own else [])))
        return [next(results[owner]) for owner in owners]


ALONE = Ranks()
