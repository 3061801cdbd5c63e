"""One prompt and its N replies in one sequence: [prompt, padding, reply 1, ..., reply N, padding].

Each reply attends to the prompt and to itself, and its positions restart where the prompt's end.
Shapes: B screens, P prompt slots, R reply slots, C replies in the batch, T tokens in the longest reply.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

ATTENTION = "coach_packed"

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Prompt:
    ids: Tensor  # [length]
    positions: Tensor  # [axes, length]
    is_image: Tensor  # [length]
    embeddings: Tensor  # [levels, image tokens, hidden]


@dataclass(frozen=True)
class Inputs:
    """What one pass of the language model reads."""

    ids: Tensor  # [B, slots]
    positions: Tensor  # [axes, B, slots]
    is_image: Tensor  # [B, slots]
    embeddings: Tensor | None  # [levels, image tokens in the batch, hidden]
    visible: Tensor  # [B, R, keys]: what each reply slot attends to. The prompt is plainly causal


@dataclass(frozen=True)
class Packed:
    inputs: Inputs
    tokens: Tensor  # [C, T]
    mask: Tensor  # [C, T]
    predictor: Tensor  # [C, T], the flat slot whose output predicts each token
    slots: Tensor  # [C, T], each token's own flat slot


def prompt_inputs(prompts: Sequence[Prompt]) -> tuple[Inputs, Tensor, Tensor]:
    """The prompts alone, their lengths [B], and the position at which each one's replies start [B]."""
    ids = pad_sequence([prompt.ids for prompt in prompts], batch_first=True)
    positions = pad_sequence([prompt.positions.T for prompt in prompts], batch_first=True).permute(2, 0, 1)
    is_image = pad_sequence([prompt.is_image for prompt in prompts], batch_first=True)
    embeddings = torch.cat([prompt.embeddings for prompt in prompts], dim=1)
    inputs = Inputs(ids, positions, is_image, embeddings, torch.zeros(len(ids), 0, ids.shape[1], dtype=torch.bool))
    # Under M-RoPE an image takes fewer positions than tokens, so the length would be the wrong start.
    return inputs, torch.tensor([len(prompt.ids) for prompt in prompts]), positions.amax(dim=(0, 2)) + 1


def pack(prompts: Sequence[Prompt], replies: Sequence[Sequence[Tokens]]) -> Packed:
    head, lengths, starts = prompt_inputs(prompts)
    screens, prompt_slots = head.ids.shape
    reply_slots = max(sum(map(len, group)) for group in replies)
    flat = [reply for group in replies for reply in group]
    longest = max(map(len, flat))
    row = torch.tensor([index for index, group in enumerate(replies) for _ in group])
    first = torch.tensor([sum(map(len, group[:index])) for group in replies for index in range(len(group))])
    sizes = torch.tensor([len(reply) for reply in flat])
    tokens = torch.tensor([[*reply, *[0] * (longest - len(reply))] for reply in flat])
    offset = torch.arange(longest).expand_as(tokens)
    mask = offset < sizes[:, None]
    slot = first[:, None] + offset

    def lay(values: Tensor, padding: int) -> Tensor:
        """[C, T] -> [B, R]."""
        laid = torch.full((screens, reply_slots), padding)
        laid[row[:, None].expand_as(slot)[mask], slot[mask]] = values[mask]
        return laid

    owner = lay(torch.arange(len(flat))[:, None].expand_as(slot), -1)
    sees_prompt = (torch.arange(prompt_slots) < lengths[:, None])[:, None].expand(-1, reply_slots, -1)
    sees_reply = (owner[:, :, None] == owner[:, None, :]).tril()
    reply_positions = (starts[:, None] + lay(offset, 0)).expand(len(head.positions), -1, -1)
    inputs = Inputs(
        torch.cat([head.ids, lay(tokens, 0)], dim=1),
        torch.cat([head.positions, reply_positions], dim=2),
        torch.cat([head.is_image, torch.zeros_like(owner, dtype=torch.bool)], dim=1),
        head.embeddings,
        torch.cat([sees_prompt, sees_reply], dim=2),
    )
    row_start = row * (prompt_slots + reply_slots)
    predictor = torch.where(offset == 0, lengths[row, None] - 1, prompt_slots + slot - 1) + row_start[:, None]
    return Packed(inputs, tokens, mask, predictor, row_start[:, None] + prompt_slots + slot)


def packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Causal attention over the prompt and masked attention for the replies, which are the last R queries.

    The mask is [B, 1, R, keys], so it never grows with the square of the prompt.
    """
    prompt = query.shape[2] - attention_mask.shape[2]
    if (groups := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
    parts = []
    if prompt:
        own = (query[:, :, :prompt], key[:, :, :prompt], value[:, :, :prompt])
        parts.append(scaled_dot_product_attention(*own, is_causal=True, scale=scaling))
    if attention_mask.shape[2]:
        parts.append(scaled_dot_product_attention(query[:, :, prompt:], key, value, attention_mask, scale=scaling))
    return torch.cat([part.transpose(1, 2) for part in parts], dim=1), None


AttentionInterface.register(ATTENTION, packed_attention)
