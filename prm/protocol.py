"""What a PRM must provide."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Protocol, runtime_checkable

from rollout import Candidate, State
from rollout.errors import JudgeError


@runtime_checkable
class ProcessRewardModel(Protocol):
    """`score` may be async. `score_batch(groups)`, with one list per group, may stand beside it or in its place.

    So may `review(state, candidate, after)`, which gives one reward for an executed candidate, from the state that
    followed. A PRM that reads `state.elements` sets `needs_elements = True`.
    """

    def score(self, state: State, candidates: Sequence[Candidate]) -> Sequence[float]:
        """One reward in [0, 1] per candidate. Every candidate is valid, and no two have the same text."""


class BadReply(JudgeError):
    """The PRM returned, but not with rewards."""


def read_list(reply: Any, expected: int, what: str, per: str) -> Sequence[Any]:
    reply = reply.tolist() if hasattr(reply, "tolist") else reply
    if not isinstance(reply, Sequence) or isinstance(reply, str | bytes):
        raise BadReply(f"gave {reply!r:.60}; return a list with one {what} per {per}")
    if len(reply) != expected:
        raise BadReply(f"gave {len(reply)} {what}s; return {expected}, one per {per}")
    return reply


def read_rewards(reply: Any, expected: int) -> list[float]:
    """What a PRM returned, as plain numbers. Raises JudgeError if it is not one reward per candidate."""
    return list(map(read_reward, read_list(reply, expected, "reward", "candidate")))


def read_reward(reply: Any) -> float:
    number = reply.tolist() if hasattr(reply, "tolist") else reply
    if not (isinstance(number, Real) and 0 <= float(number) <= 1):  # NaN fails too
        raise BadReply(f"gave {number!r:.60}; return a number from 0 to 1")
    return float(number)
