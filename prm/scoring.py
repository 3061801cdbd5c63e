"""Rewards for many screens: from one PRM or a mix, each input asked once, and failures counted."""

import math
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import astuple, dataclass, replace
from operator import add
from typing import Protocol

from cachetools import LRUCache

from prm.calling import Caller, Failure, Reply
from rollout.seeds import chance, derive_seed
from rollout.types import Candidate, Group, State, Transition

REMEMBERED = 50_000  # candidates

_Answer = tuple[Future[Reply], int]  # a screen's reply, and a candidate's place in it


@dataclass
class Tally:
    """Counts of valid candidates, whether scored or reviewed."""

    wanted: int = 0
    unscored: int = 0
    sent: int = 0  # to a PRM. The rest were known
    cause: str = ""  # of the first failure
    reviews: int = 0  # among the wanted
    failed_reviews: int = 0  # among the unscored

    def __add__(self, other: "Tally") -> "Tally":
        return replace(Tally(*map(add, astuple(self), astuple(other))), cause=self.cause or other.cause)

    @property
    def unscored_share(self) -> float:
        """The worse of scoring and reviewing, or many candidates would hide that every review fails."""
        scoring = (self.unscored - self.failed_reviews) / max(1, self.wanted - self.reviews)
        return max(scoring, self.failed_reviews / max(1, self.reviews))


class PRMPart:
    """One PRM of a mix, and what it has said."""

    def __init__(
        self,
        caller: Caller,
        weight: float = 1,
        relative: bool = False,
        on_backbone: bool = False,
        reads_ahead: bool = False,
    ) -> None:
        """A `relative` PRM compares a screen's candidates, so it always gets them all.

        One `on_backbone` would compete with sampling if asked early. The last bits of its rewards depend on their
        batch, so for a resumed run to match an unbroken one they are forgotten with each iteration. One that
        `reads_ahead` is asked while a prompt is at hand, which is too early for one that learns from the iteration.
        """
        self.caller, self.weight, self.relative, self.on_backbone = caller, weight, relative, on_backbone
        self.reads_ahead = reads_ahead
        self._answers: LRUCache[int, _Answer] = LRUCache(REMEMBERED)

    def ask(self, groups: Sequence[Group], tally: Tally) -> list[dict[str, _Answer]]:
        """For each group, the answer to each of its texts."""
        keyed = list(map(self._keyed, groups))
        answers = self._known(key for candidates in keyed for key in candidates)
        questions: list[Group] = []
        places: dict[int, tuple[int, int]] = {}
        for group, candidates in zip(groups, keyed, strict=True):
            new = {key: c for key, c in candidates.items() if key not in answers and key not in places}
            if new:
                new = candidates if self.relative else new
                places |= {key: (len(questions), index) for index, key in enumerate(new)}
                questions.append(Group(group.state, tuple(new.values())))
        replies = self.caller.submit(questions)
        tally.sent += len(places)
        answers |= {key: (replies[row], index) for key, (row, index) in places.items()}
        self._answers.update(answers)
        return [{c.text: answers[key] for key, c in candidates.items()} for candidates in keyed]

    def ask_reviews(self, moves: Sequence[Transition], tally: Tally) -> list[_Answer]:
        keys = list(map(_review_key, moves))
        answers = self._known(keys)
        new = {key: move for key, move in zip(keys, moves, strict=True) if key not in answers}
        tally.sent += len(new)
        replies = self.caller.submit_reviews(list(new.values()))
        answers |= {key: (reply, 0) for key, reply in zip(new, replies, strict=True)}
        self._answers.update(answers)
        return [answers[key] for key in keys]

    def end_iteration(self) -> None:
        """What failed may be asked again."""
        self.caller.try_again()
        for key, (reply, _) in list(self._answers.items()):
            if self.on_backbone or (reply.done() and isinstance(reply.result(), Failure)):
                del self._answers[key]

    def _known(self, keys: Iterable[int]) -> dict[int, _Answer]:
        return {key: self._answers[key] for key in keys if key in self._answers}

    def _keyed(self, group: Group) -> dict[int, Candidate]:
        distinct = {c.text: c for c in group.candidates if c.action}
        context = derive_seed(_state_key(group.state), sorted(distinct) if self.relative else ())
        return {derive_seed(context, text, candidate.action): candidate for text, candidate in distinct.items()}


def _state_key(state: State) -> int:
    """A key is a digest, so that remembering a reward keeps no screenshot alive."""
    screens = [screen.digest for screen in (*state.earlier_screens, state.screen)]
    history = [(earlier.text, earlier.action, earlier.grounded) for earlier in state.history]
    return derive_seed(state.instruction, screens, history, state.elements, state.earlier_elements)


def _review_key(move: Transition) -> int:
    candidate, after = move.candidate, move.after and _state_key(move.after)
    return derive_seed("review", _state_key(move.state), candidate.text, candidate.action, candidate.grounded, after)


def _can_review(move: Transition) -> bool:
    return bool(move.candidate.device_action and move.after)


class RewardSource(Protocol):
    """`Rewards`, or the trainer's wrapper that shares their work among ranks."""

    scores: bool
    reviews: bool

    def score(self, groups: Sequence[Group]) -> list[list[float]]: ...

    def read_ahead(self, groups: Sequence[Group]) -> None: ...

    def review(self, moves: Sequence[Transition]) -> list[float]: ...

    def end_iteration(self) -> Tally: ...


class Rewards:
    """Scores and reviews are on scales of their own, so a mix has a mean for each."""

    def __init__(self, parts: Sequence[PRMPart], flip: float = 0, seed: int = 0) -> None:
        """`flip` is the share of verdicts to reverse, the same ones for a screen and an action every time."""
        self._parts, self._flip, self._seed = parts, flip, seed
        self._scorers = [part for part in parts if part.caller.scores]
        self._reviewers = [part for part in parts if part.caller.reviews]
        self.scores, self.reviews = bool(self._scorers), bool(self._reviewers)
        self.needs_elements = any(part.caller.needs_elements for part in parts)
        self._tally = Tally()
        self._lock = threading.Lock()  # collection prefetches during an update

    def prefetch(self, groups: Sequence[Group]) -> None:
        """Starts on rewards that will be wanted, and returns at once."""
        with self._lock:
            for part in self._scorers:
                if not part.on_backbone:
                    part.ask(groups, self._tally)

    def read_ahead(self, groups: Sequence[Group]) -> None:
        """Has a learned PRM score these now, while their prompts are at hand."""
        with self._lock:
            answers = [own for part in self._scorers if part.reads_ahead for own in part.ask(groups, self._tally)]
        wait({reply for own in answers for reply, _ in own.values()})

    def prefetch_reviews(self, moves: Sequence[Transition]) -> None:
        self._ask_reviews(moves)

    def score(self, groups: Sequence[Group]) -> list[list[float]]:
        """A reward for each candidate of each group: 0 if it is invalid, NaN if any PRM failed on it."""
        with self._lock:
            answers = [part.ask(groups, self._tally) for part in self._scorers]
        return [
            [
                self._reward(self._scorers, group.state, c, [each[c.text] for each in own]) if c.action else 0.0
                for c in group.candidates
            ]
            for group, *own in zip(groups, *answers, strict=True)
        ]

    def review(self, moves: Sequence[Transition]) -> list[float]:
        """A verdict on each step: 0 if it was wasted, NaN if any PRM failed on it or what followed is not known."""
        answers, verdicts = zip(*self._ask_reviews(moves), strict=True), []
        for move in moves:
            if _can_review(move):
                verdicts.append(self._reward(self._reviewers, move.state, move.candidate, next(answers)))
                self._tally.reviews += 1
                self._tally.failed_reviews += math.isnan(verdicts[-1])
            else:
                verdicts.append(math.nan if move.candidate.device_action else 0.0)
        return verdicts

    def end_iteration(self) -> Tally:
        with self._lock:
            for part in self._parts:
                part.end_iteration()
            tally, self._tally = self._tally, Tally()
        return tally

    def _ask_reviews(self, moves: Sequence[Transition]) -> list[list[_Answer]]:
        with self._lock:
            return [part.ask_reviews(list(filter(_can_review, moves)), self._tally) for part in self._reviewers]

    def _reward(
        self, parts: Sequence[PRMPart], state: State, candidate: Candidate, answers: Sequence[_Answer]
    ) -> float:
        self._tally.wanted += 1
        total = 0.0
        for part, (future, index) in zip(parts, answers, strict=True):
            if isinstance(reply := future.result(), Failure):  # the others' mean would be on another scale
                self._tally.unscored += 1
                self._tally.cause = self._tally.cause or reply.cause
                return math.nan
            total += part.weight * reply[index]
        reward = total / sum(part.weight for part in parts)
        flipped = self._flip and chance(self._seed, state.screen.digest, candidate.action) < self._flip
        return 1 - reward if flipped else reward
