"""One prompt and its N replies in one row: [head, padding, tail, padding].

The head is the prompt without its last token. The tail is that token and then the replies, so it holds every slot
whose output is read. Each reply attends to the prompt and to itself, and its positions restart where the prompt's end.
The prompt is most of the cost, and is then computed once.
Shapes: B screens, P head slots, R tail slots, C replies in the batch, T tokens in the longest reply.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Prompt:
    ids: Tensor  # [length]
    positions: Tensor  # [axes, length]
    is_image: Tensor  # [length]
    embeddings: Tensor | None  # [levels, image tokens, hidden], if it has images
    screens: tuple[str, ...] = ()  # their digests
    processed: Mapping[str, Any] = field(default_factory=dict)  # the processor's output, for transformers' own passes

    @property
    def key(self) -> Hashable:
        return self.ids.numpy().tobytes(), self.screens

    def followed_by(self, tokens: Tokens) -> "Prompt":
        more, places = self.ids.new_tensor(tokens), self.positions.max() + 1 + torch.arange(len(tokens))
        return replace(
            self,
            ids=torch.cat([self.ids, more]),
            positions=torch.cat([self.positions, places.expand(len(self.positions), -1)], dim=1),
            is_image=torch.cat([self.is_image, self.is_image.new_zeros(len(tokens))]),
        )

    def head(self) -> "Prompt":
        return replace(self, ids=self.ids[:-1], positions=self.positions[:, :-1], is_image=self.is_image[:-1])


@dataclass(frozen=True)
class TailLayout:
    """What each tail slot attends to. The head is plainly causal."""

    head: int  # P
    lengths: Tensor  # [B], of the heads
    first: Tensor  # [B, R], the tail slot at which each one's own reply starts

    def sees(self, slots: Tensor, keys: Tensor) -> Tensor:
        """Whether these tail slots attend to these slots of the whole row. [Q], [K] -> [B, Q, K]."""
        in_tail = keys - self.head
        prompt = (keys < self.lengths[:, None]) | (in_tail == 0)
        return prompt[:, None] | ((in_tail >= self.first[:, slots, None]) & (in_tail <= slots[:, None]))

    def to(self, device: torch.device) -> "TailLayout":
        return TailLayout(self.head, self.lengths.to(device), self.first.to(device))


@dataclass(frozen=True)
class Inputs:
    """What one pass of the language model reads."""

    ids: Tensor  # [B, P + R]
    positions: Tensor  # [axes, B, P + R]
    is_image: Tensor  # [B, P + R]
    embeddings: Tensor | None  # [levels, image tokens in the batch, hidden]
    layout: TailLayout
    prompts: Sequence[Prompt]
    tails: Tensor  # [B], their lengths without padding


@dataclass(frozen=True)
class Forks:
    """The tails as F separate sequences, each the prompt's last token and one reply. What pads them is never read."""

    screens: Tensor  # [F], whose prompt each follows
    slots: Tensor  # [F, 1 + T], among the B * R tail slots
    places: Tensor  # [B * R], where among the F * (1 + T) each tail slot is


@dataclass(frozen=True)
class Packed:
    inputs: Inputs
    tokens: Tensor  # [C, T]
    mask: Tensor  # [C, T]
    outputs: Tensor  # [C, T], where among the B * R tail slots to read each token's output


def reply_starts(prompts: Sequence[Prompt]) -> Tensor:
    """Under M-RoPE an image takes fewer positions than tokens, so the length would be the wrong start. -> [B]."""
    return torch.stack([prompt.positions.max() for prompt in prompts]) + 1


def prompt_inputs(prompts: Sequence[Prompt]) -> Inputs:
    """The prompts alone, so R is 1."""
    none = torch.zeros(len(prompts), 0, dtype=torch.long)
    return _join(prompts, none, none, [0] * len(prompts))


def pack(prompts: Sequence[Prompt], replies: Sequence[Sequence[Tokens]], predict: bool) -> Packed:
    """A token's output is its own or, to `predict` it, that of the token before. No reply's last is then fed in."""
    tokens, mask = _padded([reply for group in replies for reply in group]), reply_mask(replies)
    offset = torch.arange(tokens.shape[1])

    fed = [[reply[:-1] if predict else reply for reply in group] for group in replies]
    ids = _padded([[token for reply in group for token in reply] for group in fed])
    offsets = _padded([[index for reply in group for index in range(len(reply))] for group in fed])
    tail = torch.tensor([row * (1 + ids.shape[1]) for row, group in enumerate(fed) for _ in group])[:, None]
    before = torch.tensor([sum(map(len, group[:index])) for group in fed for index in range(len(group))])[:, None]
    slots = torch.where(offset == 0, 0, before + offset) if predict else before + offset + 1
    inputs = _join(prompts, ids, offsets, [sum(map(len, group)) for group in fed])
    return Packed(inputs, tokens, mask, (tail + slots) * mask)


def fork_tails(inputs: Inputs, device: torch.device) -> Forks:
    first = inputs.layout.first
    slot = torch.arange(first.shape[1])
    used = slot < inputs.tails[:, None]
    opens = (used & (first == slot) & (slot > 1)) | (slot == 0)  # the first reply goes on from slot 0 as it lies
    fork, place = opens.flatten().cumsum(0).view_as(opens) - 1, (slot - first + 1) * (used & (slot > 0))
    screens = opens.nonzero()[:, 0]
    slots = (screens * len(slot))[:, None].repeat(1, int(place.max()) + 1)
    slots[fork[used], place[used]] = used.flatten().nonzero()[:, 0]
    return Forks(screens.to(device), slots.to(device), (fork * slots.shape[1] + place).flatten().to(device))


def reply_mask(replies: Sequence[Sequence[Tokens]]) -> Tensor:
    """-> [C, T]."""
    lengths = torch.tensor([len(reply) for group in replies for reply in group])
    return torch.arange(int(lengths.max())) < lengths[:, None]


def _join(prompts: Sequence[Prompt], ids: Tensor, offsets: Tensor, fed: Sequence[int]) -> Inputs:
    """`ids` and `offsets` are [B, R - 1]: each reply token, and its place in its reply. `fed` counts a row's."""

    def row(own: Sequence[Tensor], replies: Tensor) -> Tensor:
        heads = pad_sequence([each[:-1] for each in own], batch_first=True)
        return torch.cat([heads, torch.stack([each[-1:] for each in own]), replies], dim=1)

    lengths = torch.tensor([len(prompt.ids) - 1 for prompt in prompts])
    positions = (reply_starts(prompts)[:, None] + offsets)[..., None].expand(-1, -1, len(prompts[0].positions))
    first = torch.arange(1 + ids.shape[1]) - torch.nn.functional.pad(offsets, (1, 0))
    images = [prompt.embeddings for prompt in prompts if prompt.embeddings is not None]
    return Inputs(
        row([prompt.ids for prompt in prompts], ids),
        row([prompt.positions.T for prompt in prompts], positions).permute(2, 0, 1),
        row([prompt.is_image for prompt in prompts], torch.zeros_like(ids, dtype=torch.bool)),
        torch.cat(images, dim=1) if images else None,
        TailLayout(int(lengths.max()), lengths, first),
        prompts,
        torch.tensor(fed) + 1,
    )


def _padded(rows: Sequence[Sequence[int]]) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], dtype=torch.long)
