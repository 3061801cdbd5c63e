"""One question to a chat model. The request is fitted to what the model takes, which no name or list tells."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeVar

from rollout.llm.options import EndpointOptions
from rollout.llm.replies import Completion, NoAnswerInReply
from rollout.llm.server import FEW_RETRIES, ChatServer, Refused

T = TypeVar("T")
Messages = list[dict[str, Any]]
Sampling = Mapping[str, Any]

_GREEDY = {"temperature": 0}
_TOO_LONG = ("length", "max_tokens", "model_length")
_LIMITS = ("max_completion_tokens", "max_tokens")  # one field, by its newer and its older name


class _Declined(NoAnswerInReply):
    """Asking again would change nothing."""


class _StillThinking(NoAnswerInReply):
    pass


class CutOff(_Declined):
    """A policy's reply is too long. Its one argument is what there is of it."""


class Chat:
    def __init__(self, options: EndpointOptions, schema: Mapping[str, Any] | None = None) -> None:
        """With a `schema`, the server is asked to hold the answer to it."""
        self.options, self.server, self._schema = options, ChatServer(options), schema
        self._slots = threading.Semaphore(options.concurrency)
        self._unfit: frozenset[str] = frozenset()  # fields of ours that this model does better without

    def request(self, messages: Messages, without: Set[str] = frozenset(), how: Sampling = _GREEDY) -> dict[str, Any]:
        options, ours = self.options, dict(how)
        if options.request.keys().isdisjoint(_LIMITS):
            ours |= dict.fromkeys([name for name in _LIMITS if name not in without][:1], options.max_tokens)
        if self._schema:
            named = {"name": "judgement", "strict": True, "schema": self._schema}
            ours["response_format"] = {"type": "json_schema", "json_schema": named}
        ours = {name: value for name, value in ours.items() if name not in without}
        whole = {"model": options.model, "messages": messages} | ours | options.request
        return {name: value for name, value in whole.items() if value is not None}

    def ask(
        self, messages: Messages, read: Callable[[str], T], seconds: float = math.inf, how: Sampling = _GREEDY
    ) -> T:
        """`read` gets the answer without its thinking, and raises NoAnswerInReply to have it asked for again."""
        with self._slots:
            deadline, retries = time.monotonic() + seconds, min(self.options.retries, FEW_RETRIES)
            unfit, this_once = self._unfit, frozenset[str]()
            while True:
                request = self.request(messages, unfit | this_once, how)
                try:
                    answer = read(self._answer(self.server.complete(request, deadline), request))
                except Refused as error:
                    if not (fields := self._to_drop(error, request)):
                        raise
                    unfit |= fields
                except NoAnswerInReply as error:
                    if isinstance(error, _Declined) or not retries:
                        raise
                    # At temperature 0 it would say the same again, and reasoning models often think in a circle.
                    retries, this_once = retries - 1, frozenset({"temperature", "seed"})
                    unfit |= {"temperature"} if isinstance(error, _StillThinking) else frozenset()
                else:
                    self._unfit |= unfit  # only now, since an error may name a field that is not its cause
                    return answer

    def _to_drop(self, error: Refused, request: Mapping[str, Any]) -> set[str]:
        """Never what the user has set."""
        ours = request.keys() - self.options.request.keys()
        too_many = error.cause == "size" or (error.cause == "field" and error.field == "max_tokens")
        if too_many:  # without a limit, a server gives what room it has
            free = "max_tokens" not in self.options.model_fields_set and not ours.isdisjoint(_LIMITS)
            return set(_LIMITS) if free else set()
        return {error.field} if error.cause == "field" and error.field and error.field in ours else set()

    def _answer(self, reply: Completion, request: Mapping[str, Any]) -> str:
        choice, clean = reply.choices[0], self.server.without_key
        text, ending = choice.message.text, choice.finish_reason or ""
        if choice.message.refusal or ending.startswith(("content_filter", "refusal", "sensitive")):
            raise _Declined(f"the model refused: {clean(choice.message.refusal or 'content filter'):.200}")
        if ending in ("abort", "error", "repetition"):  # SGLang's and vLLM's, with a part of the text
            raise NoAnswerInReply(f"the server gave up on the reply ({ending}). See its log")
        if ending in _TOO_LONG:
            raise (NoAnswerInReply if text else _StillThinking)(self._cut_off(request))
        if not text:
            raise _StillThinking("the reply is empty but for any thinking. Check model, and the server's log")
        return clean(text)

    def _cut_off(self, request: Mapping[str, Any]) -> str:
        less = "or have the model think less, as with request: {reasoning_effort: low}"
        for name in filter(request.__contains__, _LIMITS):
            key = f"request.{name}" if name in self.options.request else "max_tokens"
            return f"the reply was cut off at {request[name]} tokens or the context's end. Raise {key}, {less}"
        return f"the reply was cut off at the server's own limit. Give it a longer context, {less}"


class PolicyChat(Chat):
    """A reply that is too long is the policy's own mistake, and an empty one never changes how later ones are drawn."""

    def _answer(self, reply: Completion, request: Mapping[str, Any]) -> str:
        if (choice := reply.choices[0]).finish_reason in _TOO_LONG:
            raise CutOff(self.server.without_key(choice.message.text))
        try:
            return super()._answer(reply, request)
        except _StillThinking as error:
            raise NoAnswerInReply(str(error)) from None
