"""A policy behind an OpenAI-compatible endpoint. It plays, and has nothing to train."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from rollout.errors import JudgeError, ModelFault
from rollout.formats import Format
from rollout.formats.base import read_action
from rollout.formats.pretrained import PretrainedFormat
from rollout.hiding import hide
from rollout.llm.chat import CutOff, Messages, PolicyChat
from rollout.llm.endpoint import image_part
from rollout.llm.options import EndpointOptions
from rollout.llm.replies import NoAnswerInReply
from rollout.seeds import derive_seed
from rollout.types import Candidate, Screen, State

_CONTROL = re.compile(r"<\|\w{0,40}(?:\|>)?")


class ServedPolicy:
    def __init__(self, options: EndpointOptions, format: Format, temperature: float) -> None:
        self.options, self.format, self.temperature, self.version = options, format, temperature, 0
        self.max_pixels, self._chat = options.max_pixels, PolicyChat(options)
        if isinstance(format, PretrainedFormat):
            format.fit(format.min_pixels, self.max_pixels, format.count_tokens)

    def for_evaluation(self) -> "ServedPolicy":
        return self

    def sample(
        self, states: Sequence[State], n: int, seeds: Sequence[int], greedy: bool = False
    ) -> list[tuple[Candidate, ...] | ModelFault]:
        """A state that gets no reply ends its episode as a fault. A server that stays down raises JudgeError."""
        asked = [
            (state, derive_seed(seed, turn)) for state, seed in zip(states, seeds, strict=True) for turn in range(n)
        ]
        with ThreadPoolExecutor(self.options.concurrency) as threads:
            replies = threads.map(lambda pair: self._reply(pair[0], pair[1], greedy), asked)
            groups: list[Any] = [tuple(islice(replies, n)) for _ in states]
        return [next((each for each in own if isinstance(each, ModelFault)), own) for own in groups]

    def _reply(self, state: State, seed: int, greedy: bool) -> Candidate | ModelFault:
        how = {"temperature": 0} if greedy else {"temperature": self.temperature, "seed": seed % 2**31}
        try:
            text = hide(self._chat.ask(chat_messages(self.format, state, self.max_pixels), str, how=how))
        except CutOff as cut:
            return Candidate(str(cut), None, policy_version=self.version)
        except JudgeError as error:
            # Every earlier prompt fitted, so a later one that does not is this episode's own trouble.
            if isinstance(error, NoAnswerInReply) or (state.history and getattr(error, "cause", "") == "size"):
                return ModelFault(f"the served model failed: {error}")
            raise
        try:
            return Candidate(text, read_action(self.format, text, state, self.max_pixels), policy_version=self.version)
        except ValueError:
            return Candidate(text, None, policy_version=self.version)


def chat_messages(format: Format, state: State, max_pixels: int) -> Messages:
    """No server may read a screen's or a user's words as a control token."""
    markup = format.markup if isinstance(format, PretrainedFormat) else ()

    def escaped(text: str) -> str:
        return _CONTROL.sub(lambda found: found[0] if found[0] in markup else f"< {found[0][1:]}", text)

    def part(each: str | Screen) -> dict[str, Any]:
        if isinstance(each, str):
            return {"type": "text", "text": escaped(each)}
        if isinstance(format, PretrainedFormat) and format.in_pixels:  # the server must not resize it
            seen = format.frame(*each.size, max_pixels).seen
            return image_part(each.image().resize((int(seen[0]), int(seen[1]))))
        return image_part(each.image(), max_pixels)

    def content(parts: Sequence[str | Screen]) -> str | list[dict[str, Any]]:
        """A server for text alone may take no list."""
        texts = [each for each in parts if isinstance(each, str)]
        return escaped("".join(texts)) if len(texts) == len(parts) else list(map(part, parts))

    return [{"role": message.role, "content": content(message.parts)} for message in format.messages(state)]
