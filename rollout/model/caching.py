"""The vision features that were used last."""

import threading
from collections import OrderedDict

from rollout.model.families.base import Features


class FeatureCache:
    def __init__(self, megabytes: int) -> None:
        self.entries: OrderedDict[str, Features] = OrderedDict()
        self._room = megabytes * 2**20
        self._lock = threading.Lock()  # sampling may overlap an update

    def get(self, digest: str) -> Features | None:
        with self._lock:
            if digest in self.entries:
                self.entries.move_to_end(digest)
            return self.entries.get(digest)

    def put(self, digest: str, features: Features) -> None:
        with self._lock:
            if self.entries.setdefault(digest, features) is features:
                self._room -= features.embeddings.nbytes
            while self._room < 0:
                self._room += self.entries.popitem(last=False)[1].embeddings.nbytes
