"""The servers as one rank sees them: which are up, what they hold, and who gets the next request."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from coach.sglang.client import Client, Failed, Refused, Unreachable
from coach.sglang.weights import Weights
from rollout.errors import InputError
from rollout.seeds import derive_seed

REST_SECONDS = 1.0  # between looks at a server that is down
SLACK = 2  # how many more requests than the idlest server one may have, for the sake of its prefix cache

log = logging.getLogger(__name__)


class Server:
    def __init__(self, client: Client, failure_file: Path | None = None) -> None:
        """`failure_file` is where the machine's head says why it has given up restarting this server."""
        self.client, self.url, self.failure_file = client, client.url, failure_file
        self.restarts = self.busy = 0
        self.problem, self.next_look = "", 0.0
        self._given, self._checked = "", False
        self._lock = threading.Lock()

    def give(self, weights: Weights) -> None:
        """Makes sure that the server holds these weights, and no others of this run."""
        with self._lock, self._watched():
            if self._checked and self._given == weights.name:
                return
            if not self.client.ready():
                raise Unreachable("it is not ready")
            if weights.kind != "base" and weights.name not in (held := self.client.holds(weights)):
                if self._given and not any(name.startswith(weights.series) for name in held):
                    self.restarts += 1
                self._given = ""
                self._unload(weights, held)
                self.client.load(weights)
            if self.problem:
                log.info("The SGLang server %s is in use again.", self.url)
            self._given, self._checked, self.problem = weights.name, True, ""

    def take_back(self, weights: Weights) -> None:
        with suppress(Unreachable, Failed, Refused, InputError):
            if weights.kind == "adapter" and self.client.ready():
                self._unload(weights, self.client.holds(weights))

    def generate(self, body: dict[str, Any], weights: Weights) -> list[dict[str, Any]]:
        """Whole replies that are known to come from these weights."""
        self.give(weights)
        with self._watched():
            try:
                replies = self.client.generate(
                    body | ({"lora_path": weights.name} if weights.kind == "adapter" else {})
                )
            except Refused as error:
                if "never been loaded" in str(error):
                    raise Failed("it has lost the adapter") from error
                raise InputError(
                    f"sglang: {self.url} refuses a request: {error}. "
                    "If the prompt is too long for it, lower model.max_pixels or collection.max_tokens."
                ) from error
            # A restarted server answers from its starting weights, and only this label shows it.
            if weights.kind == "full" and any(r["meta_info"]["weight_version"] != weights.name for r in replies):
                raise Failed("it answered from other weights than the run's")
        for reply in replies:
            if (reason := reply["meta_info"]["finish_reason"])["type"] == "abort":
                raise Failed(f"it aborted the request ({reason.get('message')})")
        return replies

    def failure(self) -> str:
        return self.failure_file.read_text() if self.failure_file and self.failure_file.exists() else ""

    def _unload(self, weights: Weights, held: Sequence[str]) -> None:
        for name in held:
            if weights.kind == "adapter" and name.startswith(weights.series):
                with suppress(Refused):  # another rank was first
                    self.client.unload(name)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except (Unreachable, Failed, Refused) as error:
            if not self.problem:
                log.warning("The SGLang server %s is out of use until it recovers: %s.", self.url, error)
            self.problem, self.next_look, self._checked = str(error), time.monotonic() + REST_SECONDS, False
            if isinstance(error, Refused):  # by a route that takes no arguments, so perhaps by a proxy
                raise Failed(str(error)) from error
            raise


class ServerPool:
    def __init__(self, servers: Sequence[Server]) -> None:
        self.servers, self._lock = servers, threading.Lock()

    @contextmanager
    def lend(self, prefix: str, failed: Server | None = None) -> Iterator[Server]:
        """The same server for the same prefix, unless it is down, much busier than another, or has just `failed`."""
        with self._lock:
            now = time.monotonic()
            # One request at a time looks at a server that is down, and not one that has already been held up.
            usable = [s for s in self.servers if not s.problem or (s.next_look <= now and not s.busy)]
            if failed:
                usable = [s for s in usable if not s.problem and s is not failed] or usable
            if not usable:
                raise Unreachable("every server is down")
            least = min(server.busy for server in usable)
            idle = [server for server in usable if server.busy <= least + SLACK]
            server = max(idle, key=lambda server: derive_seed(prefix, server.url))
            server.busy += 1
        try:
            yield server
        finally:
            with self._lock:
                server.busy -= 1


class Gate:
    """Requests pass side by side, but not while the weights change."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside, self._shut = 0, False

    @contextmanager
    def passing(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._shut)
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextmanager
    def shut(self) -> Iterator[None]:
        try:
            with self._changed:
                self._shut = True
                self._changed.wait_for(lambda: not self._inside)
            yield
        finally:
            with self._changed:
                self._shut = False
                self._changed.notify_all()
