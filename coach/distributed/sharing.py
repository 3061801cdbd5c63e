"""Which rank works on which screen."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from coach.distributed.ranks import Ranks
from coach.timing import Stopwatch
from prm.scoring import Rewards, Tally
from rollout.llm.meter import Meter
from rollout.model.backbone import Backbone
from rollout.model.batching import micro_batches
from rollout.seeds import derive_seed
from rollout.types import Group, State, Transition


class OnScreen(Protocol):
    @property
    def state(self) -> State: ...

    @property
    def reply_length(self) -> int:
        """The tokens of all its distinct replies."""


Item = TypeVar("Item", bound=OnScreen)
T = TypeVar("T")


def balance(costs: Sequence[int], homes: Sequence[int], ranks: int) -> list[int]:
    """An owner for each item: its home while that has room in an even share, or else the least loaded rank."""
    loads, owners, share = [0] * ranks, list(homes), sum(costs) / ranks
    for item in sorted(range(len(costs)), key=lambda item: -costs[item]):
        if loads[homes[item]] + costs[item] > share and loads[homes[item]] > min(loads):
            owners[item] = loads.index(min(loads))
        loads[owners[item]] += costs[item]
    return owners


class Sharing:
    """A screen's home is the rank that played it, which has its vision features and has asked for its rewards."""

    def __init__(self, ranks: Ranks, backbone: Backbone) -> None:
        self.ranks, self.backbone = ranks, backbone
        self.homes: Mapping[State, int] = {}  # of the latest iteration

    def home(self, state: State) -> int:
        return self.homes[state] if state in self.homes else derive_seed(state.screen.digest) % self.ranks.size

    def spread(self, work: Callable[[list[int]], Sequence[T]], items: Sequence[Item]) -> list[T]:
        """One result per item. Each rank gives `work` the indices of its share."""
        rows = list(range(len(items)))
        return list(work(rows)) if self.ranks.size == 1 else self.ranks.spread(work, rows, self._owners(items))

    def at_home(self, work: Callable[[list[int]], Sequence[T]], items: Sequence[Item]) -> list[T]:
        """As `spread`, for work that a screen's home may already have done."""
        rows = list(range(len(items)))
        return list(work(rows)) if self.ranks.size == 1 else self.ranks.spread(work, rows, self.owners_at_home(items))

    def owners_at_home(self, items: Sequence[Item]) -> list[int]:
        return [self.home(item.state) if self.ranks.size > 1 else 0 for item in items]

    def passes(self, batch: Sequence[Item], screens: int) -> list[list[list[Item]]]:
        """Every rank's micro-batches."""
        owners, tokens = self._owners(batch), self.backbone.micro_tokens
        shares = [
            [item for item, owner in zip(batch, owners, strict=True) if owner == rank]
            for rank in range(self.ranks.size)
        ]
        return [
            [[own[row] for row in rows] for rows in micro_batches(self._lengths(own, bool(tokens)), screens, tokens)]
            for own in shares
        ]

    def _owners(self, items: Sequence[Item]) -> list[int]:
        if self.ranks.size == 1:
            return [0] * len(items)
        return balance(self._lengths(items), self.owners_at_home(items), self.ranks.size)

    def _lengths(self, items: Sequence[Item], needed: bool = True) -> list[int]:
        return [self.backbone.prompt_length(item.state) + item.reply_length if needed else 0 for item in items]


class SharedRewards:
    """Each screen is scored once, at its home."""

    def __init__(self, local: Rewards, sharing: Sharing, stopwatch: Stopwatch) -> None:
        self.local, self.sharing, self.stopwatch = local, sharing, stopwatch
        self.scores, self.reviews = local.scores, local.reviews

    def score(self, groups: Sequence[Group]) -> list[list[float]]:
        return self._at_home(self.local.score, groups)

    def read_ahead(self, groups: Sequence[Group]) -> None:
        ranks = self.sharing.ranks
        self.local.read_ahead([g for g in groups if ranks.size == 1 or self.sharing.home(g.state) == ranks.rank])

    def review(self, moves: Sequence[Transition]) -> list[float]:
        return self._at_home(self.local.review, moves)

    def end_iteration(self) -> Tally:
        return sum(self.sharing.ranks.gather(self.local.end_iteration()), Tally())

    def _at_home(self, work: Callable[[Any], list[T]], items: Sequence[Group] | Sequence[Transition]) -> list[T]:
        ranks = self.sharing.ranks
        with self.stopwatch.phase("scoring"):
            if ranks.size == 1:
                return work(items)
            return ranks.spread(work, items, [self.sharing.home(item.state) for item in items])


class SharedMeter:
    """Tells each rank's meter what the other ranks' judges have used."""

    def __init__(self, meter: Meter, ranks: Ranks, earlier: Mapping[str, Any]) -> None:
        self.meter, self.ranks, self._known = meter, ranks, Counter(earlier)
        meter.add(earlier)

    def read(self) -> dict[str, float]:
        for rank, news in enumerate(self.ranks.gather(Counter(self.meter.read()) - self._known)):
            self._known.update(news)
            if rank != self.ranks.rank:
                self.meter.add(news)
        return self.meter.read()
