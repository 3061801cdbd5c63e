"""The frozen weights, processor and vision features that every role shares."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from PIL import Image

from rollout.actions import Action, Intent, typed_text
from rollout.devices.base import Move
from rollout.errors import InputError
from rollout.formats import Format, Message
from rollout.formats.base import read_action, write_action
from rollout.formats.planner import Plans
from rollout.formats.pretrained import PretrainedFormat
from rollout.model.batching import micro_batches
from rollout.model.caching import FeatureCache
from rollout.model.families import FAMILIES
from rollout.model.families.base import Features
from rollout.model.families.text import BLIND
from rollout.model.packing import Prompt, Tokens
from rollout.model.prefixes import Prefixes
from rollout.model.source import ModelSource
from rollout.types import Candidate, Screen, State


class Backbone:
    def __init__(
        self,
        model: Any,
        processor: Any,
        format: Format,
        source: ModelSource,
        max_pixels: int | None = None,
        gradient_checkpointing: bool = False,
        cache_megabytes: int = 512,
        micro_tokens: int | None = None,
        reply_only: bool = False,
    ) -> None:
        """With `reply_only`, new adapters leave the prompt to the frozen weights."""
        self.model, self.processor, self.format, self.source = model, processor, format, source
        self.family = FAMILIES[model.config.model_type]
        self.gradient_checkpointing, self.micro_tokens = gradient_checkpointing, micro_tokens
        model.requires_grad_(False).eval()
        self.family.prepare(model)
        if max_pixels:
            self.family.limit_pixels(model, processor, max_pixels)
        min_pixels, self.max_pixels = self.family.pixel_limits(processor)

        self.tokenizer = processor.tokenizer if self.family.sees else processor
        self.image_token: int = model.config.image_token_id if self.family.sees else -1
        ends = model.generation_config.eos_token_id
        self.end_token: int = self.tokenizer.eos_token_id
        self.stop_tokens = {self.end_token, *(ends if isinstance(ends, list) else [ends])} - {None}
        special = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        markup = format.markup if isinstance(format, PretrainedFormat) else ()
        self._special = re.compile("|".join(re.escape(token) for token in special if token not in markup))
        self.cache = FeatureCache[Features](cache_megabytes)
        self.reply_only, self.prefixes = reply_only, Prefixes(model, self.family, cache_megabytes)
        self.chat_tokens = lru_cache(maxsize=4096)(self._tokenise_chat)
        self.tokenise = lru_cache(maxsize=16384)(self._tokenise)
        self._image_length = lru_cache(maxsize=256)(self._count_image_tokens)
        self._trains_vision = False
        if isinstance(format, PretrainedFormat):
            format.fit(min_pixels, self.max_pixels, lambda text: len(self.tokenise(text)))

    @property
    def reply_cue(self) -> int:
        """The last token of every prompt."""
        return int(self.chat_tokens((("user", ("a",)),))[-1][-1])

    def train_vision(self) -> None:
        """Unfreezes everything outside the language model. Features are no longer cached."""
        self._trains_vision = True
        for name, weight in self.model.named_parameters():
            if not name.startswith((self.family.decoder, "lm_head")):
                weight.requires_grad_()

    def features(self, screens: Sequence[Screen]) -> dict[str, Features]:
        """Vision features by digest."""
        distinct = {screen.digest: screen for screen in screens}
        if self._trains_vision and distinct:
            images = [screen.image() for screen in distinct.values()]
            return dict(zip(distinct, self.family.encode(self.model, self.processor, images), strict=True))
        return {digest: self.cache.fetch(digest, partial(self._encode, screen)) for digest, screen in distinct.items()}

    def prompts(self, states: Sequence[State], features: dict[str, Features] | None = None) -> list[Prompt]:
        chats = [self.format.messages(state) for state in states]
        shown = [[part for message in chat for part in message.parts if isinstance(part, Screen)] for chat in chats]
        known = features or {}
        known = known | self.features([screen for screens in shown for screen in screens if screen.digest not in known])
        return [
            self._assemble(self.chat_tokens(without_images(chat)), tuple(screen.digest for screen in screens), known)
            for chat, screens in zip(chats, shown, strict=True)
        ]

    def prompt_length(self, state: State) -> int:
        """In tokens, without running the vision tower."""
        chat = self.format.messages(state)
        sizes = [part.size for message in chat for part in message.parts if isinstance(part, Screen)]
        return sum(map(len, self.chat_tokens(without_images(chat)))) + sum(map(self._image_length, sizes))

    def passes(self, states: Sequence[State], reply_lengths: Sequence[int], screens: int) -> list[list[int]]:
        """Indices of the states that go through the model together, each with this many tokens of replies."""
        lengths = list(reply_lengths)
        if self.micro_tokens:
            lengths = [self.prompt_length(state) + own for state, own in zip(states, lengths, strict=True)]
        return micro_batches(lengths, screens, self.micro_tokens)

    def write_reply(self, move: Move, state: State) -> Candidate:
        """A demonstrator's move as the policy would have said it."""
        if isinstance(self.format, Plans):
            text = self.format.write(move.thought, move.action, *state.screen.size, move.plan)
            reply = Candidate(text, self.format.parse(text, *state.screen.size), grounded=move.action)
        else:
            reply = Candidate(write_action(self.format, move.thought, move.action, state), move.action)
        return replace(reply, tokens=self.reply_tokens(reply))

    def check_spelling(self, reply: Candidate, state: State) -> None:
        """Refuses a demonstration whose text the tokenizer would change, since the model would learn to type that."""
        if not (typed := typed_text(reply.action)):
            return
        said = self.read_reply(reply.tokens, state)
        if said.text != reply.text and typed_text(said.action) != typed:
            spelt = self.tokenizer.decode(self.tokenise(typed))
            raise InputError(
                f"model.name: this model cannot spell {typed!r:.200}, which a demonstration of "
                f"{state.instruction!r:.200} types. Its tokenizer makes it {spelt!r:.200}. "
                "Use a pretrained model, or a new tiny one such as untrained-qwen3-vl."
            )

    def bare_tokens(self, action: Action | Intent, state: State) -> Tokens:
        """Of a reply with no thought and no plan."""
        if isinstance(action, Intent):
            return (*self.tokenise(str(action)), self.end_token)
        return self.write_reply(Move("", action), state).tokens

    def reply_tokens(self, candidate: Candidate) -> Tokens:
        """The sampler's ids or, for a reply that was written and not sampled, its text's."""
        return candidate.tokens or (*self.tokenise(candidate.text), self.end_token)

    def read_reply(self, tokens: Tokens, state: State) -> Candidate:
        """A reply that was cut short, or that holds an image placeholder, is invalid."""
        ended = tokens[-1] in self.stop_tokens
        text = self.tokenizer.decode(tokens[:-1] if ended else tokens).strip()
        if not ended or self.image_token in tokens:
            return Candidate(text, None, tokens)
        try:
            return Candidate(text, read_action(self.format, text, state, self.max_pixels), tokens)
        except ValueError:
            return Candidate(text, None, tokens)

    @torch.no_grad()
    def _encode(self, screen: Screen) -> Features:
        return self.family.encode(self.model, self.processor, [screen.image()])[0]

    def _count_image_tokens(self, size: tuple[int, int]) -> int:
        blank = Image.new("RGB", size)
        return len(
            self.processor(text=self.processor.image_token, images=[blank], add_special_tokens=False).input_ids[0]
        )

    def _tokenise(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(self._escape(text), add_special_tokens=False))

    def _escape(self, text: str) -> str:
        """Keeps text that spells a control token from becoming one."""
        return self._special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def _tokenise_chat(self, chat: tuple[tuple[str, tuple[str | None, ...]], ...]) -> list[torch.Tensor]:
        """The token ids before, between and after the images."""
        messages = [{"role": role, "content": self._content(parts)} for role, parts in chat]
        render = partial(self.processor.apply_chat_template, messages, add_generation_prompt=True, tokenize=False)
        # Left to think, Qwen3 would spend the whole reply on it.
        pieces = (
            render().split(str(self.processor.image_token)) if self.family.sees else [render(enable_thinking=False)]
        )
        return [
            torch.tensor(self.tokenizer.encode(piece, add_special_tokens=False), dtype=torch.long) for piece in pieces
        ]

    def _content(self, parts: Sequence[str | None]) -> Any:
        if self.family.sees:
            return [{"type": "image"} if p is None else {"type": "text", "text": self._escape(p)} for p in parts]
        if None in parts:
            raise InputError(f"model.name: {BLIND}")
        return self._escape("".join(map(str, parts)))

    def _assemble(self, texts: Sequence[torch.Tensor], digests: tuple[str, ...], known: dict[str, Features]) -> Prompt:
        images = [known[digest] for digest in digests]
        ids, positions, start = [], [], 0
        for text, image in zip(texts, [*images, None], strict=True):
            ids.append(text)
            positions.append(torch.arange(start, start + len(text)).expand(self.family.axes, -1))
            start += len(text)
            if image is not None:
                ids.append(image.ids)
                positions.append(image.positions + start)
                start += int(image.positions.max()) + 1
        joined = torch.cat(ids)
        embeddings = torch.cat([image.embeddings for image in images], dim=1) if images else None
        return Prompt(joined, torch.cat(positions, dim=1), joined == self.image_token, embeddings, digests)


def without_images(chat: Sequence[Message]) -> tuple[tuple[str, tuple[str | None, ...]], ...]:
    return tuple((m.role, tuple(part if isinstance(part, str) else None for part in m.parts)) for m in chat)
