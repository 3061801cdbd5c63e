"""What a chat server sends back, and the verdict in it."""

import json
import re
from collections.abc import Sequence

from pydantic import BaseModel, Field

from rollout.errors import JudgeError
from rollout.hiding import hide

_VERDICT = re.compile(r'"verdict"\s*:\s*"([\w -]{1,40})"', re.IGNORECASE)


class Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0, le=2**53)
    completion_tokens: int | None = Field(None, ge=0, le=2**53)


class _Part(BaseModel):
    text: str = ""  # a part that holds thinking has none


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None


def read_completion(body: bytes | bytearray, url: str) -> Completion:
    try:
        return Completion.model_validate(json.loads(body))
    except (ValueError, RecursionError):
        raise JudgeError(f"{url} gave no chat completion. Check base_url, which often ends in /v1") from None


def read_verdict(text: str, verdicts: Sequence[str]) -> str:
    """The last "verdict" field after any thinking. Prose is never searched: it often names the verdict it rejects."""
    found = _VERDICT.findall(text.rpartition("</think>")[2])
    verdict = re.sub("[ -]", "_", found[-1].strip().lower()) if found else None
    if verdict is None or verdict not in verdicts:
        said = f"has no verdict: {hide(text)[-120:]!r}" if text.strip() else "is empty"
        raise JudgeError(f"the reply {said}. Use a model or server that keeps to a JSON schema")
    return verdict
