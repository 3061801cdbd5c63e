"""Goes through a fixed set of data with no cursor to save."""

import math
from collections.abc import Sequence
from random import Random
from typing import TypeVar

from rollout.seeds import derive_seed

T = TypeVar("T")


def share_of_pass(items: Sequence[T], most: int, iterations_done: int, seed: int) -> list[T]:
    """The next iteration's items. Each pass has all of them once, in a new order and in equal shares."""
    per_pass = math.ceil(len(items) / most)
    passes, turn = divmod(iterations_done, per_pass)
    return Random(derive_seed(seed, passes)).sample(items, len(items))[turn::per_pass]
