"""Attention over a packed row. Queries are [B, heads, slots, width], and keys and values may have fewer heads."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rollout.model.flex import BlockAttention, kernel_works
from rollout.model.packing import TailLayout

BAND = 256  # tail slots. A tail no longer than this has nothing worth skipping
SHORT = 512  # keys, up to which all of a tail's scores are cheap to hold
SHORT_HEAD = 128  # the same for a head, which has a query for every key

TailAttention = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # the tail's queries, all keys, all values, scale


def head_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal, which needs no mask: padding comes after every slot that matters."""
    slots = query.shape[2]
    return _attend(query, key[:, :, :slots], value[:, :, :slots], None, scale)


def tail_attention(layout: TailLayout, config: Any, dtype: torch.dtype, device: torch.device) -> TailAttention:
    """Made once for all the layers of a pass. `config` is the language model's."""
    if device.type == "cuda" and layout.first.shape[1] > BAND:
        heads = config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // heads
        if kernel_works(heads, config.num_key_value_heads, width, dtype, device):
            return BlockAttention(layout.to(device))
    return BandAttention(layout, dtype, device)


class BandAttention:
    """Takes the tail a band of slots at a time, each with the prompt's keys and those of the replies in it.

    So neither the masks nor the work grow with the square of N.
    """

    def __init__(self, layout: TailLayout, dtype: torch.dtype, device: torch.device) -> None:
        self.prompt, tail, on_device = layout.head + 1, layout.first.shape[1], layout.to(device)
        self.size = max(BAND, layout.head // 4)  # each band copies the prompt's keys
        self.bands: list[tuple[slice, Tensor]] = []
        for start in range(0, tail, self.size):
            stop = min(start + self.size, tail)
            own = slice(layout.head + max(1, int(layout.first[:, start].min())), layout.head + stop)
            keys = torch.cat([torch.arange(self.prompt), torch.arange(own.start, own.stop)])
            visible = on_device.sees(torch.arange(start, stop, device=device), keys.to(device))[:, None]
            self.bands.append((own, torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        parts = [
            _attend(band, self._reach(key, own), self._reach(value, own), mask, scale)
            for band, (own, mask) in zip(query.split(self.size, dim=2), self.bands, strict=True)
        ]
        return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]

    def _reach(self, row: Tensor, own: slice) -> Tensor:
        if own.start == self.prompt:
            return row[:, :, : own.stop]
        return torch.cat([row[:, :, : self.prompt], row[:, :, own]], dim=2)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    if query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= (SHORT_HEAD if mask is None else SHORT):
        mask = query.new_full([query.shape[2]] * 2, -torch.inf).triu(1) if mask is None else mask
        return _by_products(query, key, value, mask, scale)
    groups = query.shape[1] // key.shape[1]
    # On CUDA only the flash kernel reads shared keys. It takes neither a mask nor float32, and the fallback
    # would hold every score in memory.
    if groups > 1 and query.is_cuda and (mask is not None or query.dtype == torch.float32):
        key, value, groups = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1), 1
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=groups > 1
    )


def _by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """On a CPU, torch's fused kernel takes five times as long over this in bfloat16, most of it going backward."""
    screens, heads, slots, width = query.shape
    shared = (screens, key.shape[1], heads // key.shape[1] * slots)  # heads that share keys are rows
    scores = (query.reshape(*shared, width) @ key.mT).view(screens, heads, slots, -1)
    weights = mask.add(scores, alpha=scale).softmax(dim=-1)
    return (weights.view(*shared, -1) @ value).view(query.shape)
