"""Gets a request through to a chat server: it waits out what passes, counts the tokens, and explains the rest."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import count
from random import Random
from time import sleep
from typing import Any

from rollout.errors import JudgeError
from rollout.hiding import hide
from rollout.io.bodies import TooLarge, read_body
from rollout.llm.connecting import connect, how_to_give_key, pick_key
from rollout.llm.failures import Cause, ServerFailure, read_failure
from rollout.llm.meter import open_meter
from rollout.llm.options import EndpointOptions
from rollout.llm.replies import Completion, read_completion, read_json, read_usage

MAX_REPLY_BYTES = 4 * 2**20
LISTING_SECONDS = 10
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60
FEW_RETRIES = 2  # where a try is paid for, or is unlikely to help
MAX_LISTED = 5

_ANSWERED: set[str] = set()  # addresses. Any other is more likely wrong than down, so it is not waited for
_JITTER = Random()

log = logging.getLogger(__name__)


class Refused(JudgeError):
    """The server will not take the request as it is."""

    cause: Cause = "request"
    field: str | None = None  # of the request, if the server named one


class _Passing(JudgeError):
    retries: float = math.inf  # the most that it is worth
    wait: float = 0


class ChatServer:
    def __init__(self, options: EndpointOptions) -> None:
        self.options = options
        self._key = pick_key(options.base_url, options.api_key_env)
        self._client = connect(options.base_url, self._key)
        self._down = False  # one request has waited in vain, so the many behind it need not

    def complete(self, request: Mapping[str, Any], deadline: float = math.inf) -> Completion:
        """`deadline` is on the monotonic clock."""
        for tried in count():
            try:
                reply = self._try(request, min(self.options.timeout, max(0.1, deadline - time.monotonic())))
                break
            except _Passing as error:
                pause = error.wait or min(FIRST_PAUSE * 2**tried, LONGEST_PAUSE) * _JITTER.uniform(1, 1.25)
                spent = tried >= min(self.options.retries, error.retries) or time.monotonic() + pause > deadline
                if spent or self._down:
                    self._down = True
                    raise JudgeError(str(error)) from None
                if pause >= 5:
                    log.warning("Trying again in %.0f seconds: %s.", pause, error)
                sleep(pause)
        self._down = False
        _ANSWERED.add(self.options.base_url)
        return reply

    def models(self) -> list[dict[str, Any]]:
        """What it says that it serves. The route is optional."""
        listing = self._client.with_options(timeout=min(self.options.timeout, LISTING_SECONDS)).models
        with suppress(Exception), listing.with_streaming_response.list() as response:
            cards = read_json(read_body(response.iter_bytes(), MAX_REPLY_BYTES))["data"]
            return [card for card in cards if isinstance(card["id"], str)]
        return []

    def without_key(self, text: str) -> str:
        """Some servers repeat the key in their errors. A placeholder such as "x" is no secret, and is in any text."""
        return text.replace(self._key, "(key)") if len(self._key) >= 8 else text

    def _try(self, request: Mapping[str, Any], seconds: float) -> Completion:
        options, meter = self.options, open_meter()
        meter.check()
        if meter.max_cost is not None and None in (options.input_price, options.output_price):
            raise JudgeError("budget.judge_cost needs prices. Add input_price and output_price to each LLM's args")
        status, headers, body = self._post(request, seconds)
        usage = read_usage(body)
        if status < 300 or usage.read or usage.written:
            cost = (usage.read * (options.input_price or 0) + usage.written * (options.output_price or 0)) / 1e6
            meter.add({"requests": 1, "input_tokens": usage.read, "output_tokens": usage.written, "cost": cost})
        if failure := read_failure(status, headers, body):
            raise self._explain(failure, ["max_tokens", *_extras(request)])  # servers call either limit by that name
        reply = read_completion(body, options.base_url)
        if not (usage.read or usage.written) and (meter.max_tokens is not None or meter.max_cost is not None):
            raise JudgeError("the server counts no tokens, so no cap can be kept. Remove budget.judge_tokens and _cost")
        return reply

    def _post(self, request: Mapping[str, Any], seconds: float) -> tuple[int, Mapping[str, str], bytes | bytearray]:
        import openai

        named = {name: request[name] for name in ("model", "messages")}
        url, end = self.options.base_url, time.monotonic() + seconds
        create = self._client.chat.completions.with_streaming_response.create
        try:
            with create(**named, extra_body=_extras(request), timeout=seconds) as response:
                body = read_body(_until(end, response.iter_bytes()), MAX_REPLY_BYTES)
                return response.status_code, response.headers, body
        except openai.APIStatusError as error:
            return error.status_code, error.response.headers, error.response.content[:MAX_REPLY_BYTES]
        except TooLarge as error:
            raise JudgeError(f"{url} failed: {error}. Check base_url") from None
        except Exception as error:  # once the headers have come, the client lets its transport's own errors through
            late = isinstance(error, openai.APITimeoutError) or time.monotonic() >= end
        if late:
            slow = f"{url} did not answer in {seconds:.3g} seconds. Raise timeout, or lower concurrency"
            raise self._passing(slow, patient=False)
        raise self._passing(f"{url} cannot be reached. Start the server, or correct base_url", url in _ANSWERED)

    def _explain(self, failure: ServerFailure, fields: list[str]) -> JudgeError:
        url, cause, field = self.options.base_url, failure.cause(fields), failure.named(fields)
        if cause == "redirect":
            return JudgeError(f"{url} redirects elsewhere. If you trust that address, give it as base_url")
        said = " ".join(hide(self.without_key(failure.message)).split()).rstrip(".")
        message = f"{url} failed with {failure.status}: {said:.300}. {self._fix(cause, field)}"
        if cause in ("busy", "broken"):
            return self._passing(message, cause == "busy" or url in _ANSWERED, failure.wait)
        refused = Refused(message)
        refused.cause, refused.field = cause, field
        return refused

    def _fix(self, cause: Cause, field: str | None) -> str:
        options = self.options
        if cause == "model":
            return (
                f'Change model, since "{options.model}" is misnamed, retired, or closed to this key{self._on_offer()}'
            )
        if cause == "field":
            return f"Change request.{field}" if field in options.request else "Change max_tokens"
        return {
            "quota": "Its quota or credit is used up. Add some, or wait until it is renewed",
            "busy": "Lower concurrency, or raise retries",
            "images": "Give a model that reads screenshots, and let the server take several at once",
            "key": how_to_give_key(options.base_url, options.api_key_env),
            "size": "Lower max_tokens or max_pixels, or give the server a longer context",
            "address": "Check base_url, which often ends in /v1",
            "broken": "See the server's log or status page, or raise retries",
        }.get(cause, "Check model and request")

    def _on_offer(self) -> str:
        names = [card["id"] for card in self.models() if card["id"] != self.options.model]
        nearest = get_close_matches(self.options.model, names, MAX_LISTED, cutoff=0)
        return f". The server lists {', '.join(nearest):.300}" if nearest else ""

    @staticmethod
    def _passing(message: str, patient: bool, wait: float = 0) -> _Passing:
        error = _Passing(message)
        error.retries, error.wait = math.inf if patient else FEW_RETRIES, wait
        return error


def _extras(request: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in request.items() if name not in ("model", "messages")}


def _until(end: float, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The client's timeout is for one read, and a router keeps a request open by sending spaces."""
    for chunk in chunks:
        if time.monotonic() >= end:
            raise TimeoutError
        yield chunk
