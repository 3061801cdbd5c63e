"""One question to a chat model, and its text or its verdict back."""

import base64
import hashlib
import json
import math
import os
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image
from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict, Field

from rollout.errors import InputError, JudgeError, suggest
from rollout.hiding import hide
from rollout.io.bodies import read_body
from rollout.io.png import encode_png
from rollout.llm.connecting import connect, how_to_give_key, pick_key
from rollout.llm.meter import Meter, open_meter
from rollout.llm.replies import Usage, read_completion, read_verdict

CACHE_VERSION = 1
CACHE_VARIABLE = "COACH_JUDGE_CACHE"

MAX_REPLY_BYTES = 4 * 2**20
LISTING_SECONDS = 10

_THIS_PROCESS = uuid.uuid4().hex


class EndpointOptions(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    base_url: str = Field(pattern=r"(?i)^https?://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[^\s@?#]*)?$")
    model: str = Field(min_length=1)
    api_key_env: str | None = None
    prompt: str | None = Field(None, min_length=1)
    rewards: dict[str, float] = {}
    concurrency: int = Field(8, ge=1, le=1024)
    timeout: float = Field(60, gt=0)
    retries: int = Field(3, ge=0, le=100)
    max_tokens: int = Field(512, ge=1)
    max_pixels: int = Field(1_000_000, ge=1024)
    structured: bool = True
    request: dict[str, Any] = {}
    cache: bool = True
    input_price: float | None = Field(None, ge=0)
    output_price: float | None = Field(None, ge=0)


def read_options(given: Mapping[str, Any], who: str, without: Sequence[str] = ()) -> EndpointOptions:
    known = [name for name in EndpointOptions.model_fields if name not in without]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f'{who} has no argument "{unknown[0]}". {suggest(unknown[0], known)}')
    if missing := [name for name in ("base_url", "model") if name not in given]:
        example = "base_url: http://127.0.0.1:8080/v1, model: NAME"
        raise InputError(f"{who} needs {' and '.join(missing)}. Give it args such as {{{example}}}.")
    return EndpointOptions(**given)


def as_data(record: Mapping[str, Any]) -> str:
    """With JSON's own escape, so that no server reads text such as <|im_start|> as a control token."""
    return json.dumps(record, ensure_ascii=False).replace("<", "\\u003c").encode(errors="replace").decode()


def image_part(image: Image.Image, max_pixels: float = math.inf) -> dict[str, Any]:
    scale = math.sqrt(max_pixels / (image.width * image.height))
    if scale < 1:
        image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    url = f"data:image/png;base64,{base64.b64encode(encode_png(image)).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


class Endpoint:
    def __init__(self, options: EndpointOptions, verdicts: Sequence[str] = ()) -> None:
        self.options, self.verdicts = options, verdicts
        self._key = pick_key(options.base_url, options.api_key_env)
        self._client = connect(options.base_url, self._key, options.timeout, options.retries)
        self._slots = threading.Semaphore(options.concurrency)
        self._cache = Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("android-coach") / "judges")

    def say(self, messages: list[dict[str, Any]]) -> str:
        with self._slots:
            return self._send(self._request(messages))

    def ask(self, messages: list[dict[str, Any]]) -> str:
        """One of the verdicts. Raises JudgeError if the model gave none."""
        request = self._request(messages)
        path = self._entry(request) if self.options.cache else None
        if path and (verdict := self._recall(path)):
            open_meter().add({"cached": 1})
            return verdict
        with self._slots:
            text = self._send(request)
        verdict = read_verdict(text, self.verdicts)
        if path:
            _remember(path, verdict, hide(text))
        return verdict

    def _entry(self, request: dict[str, Any]) -> Path:
        inputs = json.dumps([self.options.base_url, self._served, request], sort_keys=True)
        key = hashlib.sha256(inputs.encode()).hexdigest()
        return self._cache / key[:2] / f"{key}.json"

    @cached_property
    def _served(self) -> object:
        """Stands for the weights, which can change under one name. Without a date, only this process is trusted."""
        client = self._client.with_options(max_retries=0, timeout=min(self.options.timeout, LISTING_SECONDS))
        with suppress(Exception), client.models.with_streaming_response.list() as response:  # the route is optional
            cards = json.loads(read_body(response.iter_bytes(), MAX_REPLY_BYTES))["data"]
            cards = [card for card in cards if card["id"] == self.options.model] or cards  # llama.cpp takes any name
            if len(cards) == 1 and cards[0]["created"]:
                return cards[0]
        return _THIS_PROCESS

    def _request(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        options = self.options
        request = {"model": options.model, "messages": messages, "temperature": 0}
        request["max_completion_tokens"] = options.max_tokens
        if options.structured and self.verdicts:  # the reason comes first, so that the verdict can follow from it
            fields = {"reason": {"type": "string"}, "verdict": {"type": "string", "enum": list(self.verdicts)}}
            schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
            named = {"name": "judgement", "strict": True, "schema": schema}
            request["response_format"] = {"type": "json_schema", "json_schema": named}
        return {name: value for name, value in (request | options.request).items() if value is not None}

    def _send(self, request: dict[str, Any]) -> str:
        meter = open_meter()
        meter.check()
        if meter.max_cost is not None and None in (self.options.input_price, self.options.output_price):
            raise JudgeError("budget.judge_cost needs prices. Give the judge input_price and output_price")
        named = {name: request[name] for name in ("model", "messages")}
        others = {name: value for name, value in request.items() if name not in named}
        try:
            with self._client.chat.completions.with_streaming_response.create(**named, extra_body=others) as response:
                body = read_body(response.iter_bytes(), MAX_REPLY_BYTES)
        except Exception as error:  # once the headers have come, the client lets its transport's own errors through
            raise JudgeError(f"{self.options.base_url} {self._explain(error)}") from None  # its text may hold the key
        reply = read_completion(body, self.options.base_url)
        self._count(reply.usage, meter)
        choice = reply.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            raise JudgeError(f"the model refused: {self._hide(choice.message.refusal or 'content filter'):.200}")
        if choice.finish_reason == "length":
            raise JudgeError(f"the reply was cut off at {self.options.max_tokens} tokens. Raise max_tokens")
        if choice.finish_reason in ("abort", "error", "repetition"):  # SGLang's and vLLM's, with a part of the text
            raise JudgeError(f"the server gave up on the reply ({choice.finish_reason}). See its log")
        return self._hide(choice.message.text)

    def _count(self, usage: Usage | None, meter: Meter) -> None:
        read, written = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
        cost = (read * (self.options.input_price or 0) + written * (self.options.output_price or 0)) / 1e6
        meter.add({"requests": 1, "input_tokens": read, "output_tokens": written, "cost": cost})
        if usage is None and (meter.max_tokens is not None or meter.max_cost is not None):
            raise JudgeError("the server counts no tokens, so no cap can be kept. Remove budget.judge_tokens and _cost")

    def _explain(self, error: Exception) -> str:
        import openai

        if isinstance(error, openai.APITimeoutError):
            return f"did not answer in {self.options.timeout:g} seconds. Raise timeout, or lower concurrency"
        if isinstance(error, openai.APIConnectionError):
            return "cannot be reached. Start the server, or correct base_url"
        if isinstance(error, openai.APIStatusError) and 300 <= error.status_code < 400:
            return "redirects elsewhere. If you trust that address, give it as base_url"
        fix = "Check the server, base_url and model"
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            fix = how_to_give_key(self.options.base_url, self.options.api_key_env)
        return f"failed: {' '.join(hide(self._hide(str(error))).split()):.300}. {fix}"

    def _hide(self, text: str) -> str:
        """Some servers repeat the key in their errors. A placeholder such as "x" is no secret, and is in any text."""
        return text.replace(self._key, "(key)") if len(self._key) >= 8 else text

    def _recall(self, path: Path) -> str | None:
        with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged entry is simply asked again
            entry = json.loads(path.read_bytes())
            if entry["version"] == CACHE_VERSION and entry["verdict"] in self.verdicts:
                return entry["verdict"]
        return None


def _remember(path: Path, verdict: str, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")  # runs may share the cache
        partial.write_text(json.dumps({"version": CACHE_VERSION, "verdict": verdict, "reply": text}))
        partial.replace(path)
    except OSError as error:
        raise JudgeError(f"the cache cannot be written: {error}. Set ${CACHE_VARIABLE}, or cache=false") from error
