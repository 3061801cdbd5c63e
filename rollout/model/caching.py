"""What the frozen weights computed last: vision features, or prompts' keys and values."""

import threading
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

from cachetools import LRUCache


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class FeatureCache(Generic[T]):
    def __init__(self, megabytes: int) -> None:
        self.entries: LRUCache[Hashable, T] = LRUCache(megabytes * 2**20, lambda features: features.nbytes)
        self._lock = threading.Lock()  # sampling may overlap an update

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            return self.entries.get(key)

    def put(self, key: Hashable, features: T) -> None:
        if features.nbytes <= self.entries.maxsize:
            with self._lock:
                self.entries[key] = features
