"""What the frozen weights computed last: vision features, or prompts' keys and values."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class FeatureCache(Generic[T]):
    def __init__(self, megabytes: int) -> None:
        self.entries: OrderedDict[Hashable, T] = OrderedDict()
        self._room = megabytes * 2**20
        self._lock = threading.Lock()  # sampling may overlap an update

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key in self.entries:
                self.entries.move_to_end(key)
            return self.entries.get(key)

    def put(self, key: Hashable, features: T) -> None:
        with self._lock:
            if self.entries.setdefault(key, features) is features:
                self._room -= features.nbytes
            while self._room < 0:
                self._room += self.entries.popitem(last=False)[1].nbytes
