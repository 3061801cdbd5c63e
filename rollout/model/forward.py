"""One pass of the language model over packed rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rollout.model.attention import TailAttention, head_attention, tail_attention
from rollout.model.families.base import Family
from rollout.model.layers import Layer, Norm, Rotation, rotation
from rollout.model.packing import Inputs

Cache = list[tuple[Tensor, Tensor]]  # each layer's keys and values, [B, heads, slots, width]


def run_decoder(
    decoder: Any,
    family: Family,
    inputs: Inputs,
    dtype: torch.dtype,
    device: torch.device,
    recompute: bool,
    cache: Cache | None,
) -> Tensor:
    """The output for the tail, [B * R, hidden]. With `recompute`, only each layer's input is kept for backward."""
    images = inputs.is_image.flatten().nonzero()[:, 0].to(device)
    seen = () if inputs.embeddings is None else inputs.embeddings.to(dtype).unbind()
    hidden = decoder.get_input_embeddings()(inputs.ids.flatten().to(device)).to(dtype)
    if seen:
        hidden = hidden.index_copy(0, images, seen[0])
    positions = rearrange(inputs.positions.to(device), "rope b t -> b t rope")
    turn = rotation(decoder.rotary_emb, positions[..., family.frequency_axes(decoder.rotary_emb)], dtype)
    attend = tail_attention(inputs.layout, decoder.config, dtype, device)
    for depth, module in enumerate(decoder.layers, start=1):
        last = depth == len(decoder.layers)
        hidden = run_layer(
            partial(_whole_layer, module, turn, inputs.layout.head, attend, last, cache), hidden, recompute
        )
        if depth < len(seen) and not last:
            hidden = hidden.index_add(0, images, seen[depth])
    return Norm(decoder.norm, dtype)(hidden)


def run_layer(layer: Callable[[Tensor], Tensor], hidden: Tensor, recompute: bool) -> Tensor:
    return checkpoint(layer, hidden, use_reentrant=False, preserve_rng_state=False) if recompute else layer(hidden)


def _whole_layer(
    module: Any, turn: Rotation, head: int, attend: TailAttention, last: bool, cache: Cache | None, hidden: Tensor
) -> Tensor:
    layer, screens = Layer(module, hidden.dtype), len(turn[0])
    normal = layer.norm(hidden)
    key, value = layer.keys_and_values(normal, turn)
    if cache is not None:
        cache.append((key, value))
    if last:  # nothing reads the head's output, so its keys and values are all that is needed of it
        hidden, normal = (rows.unflatten(0, (screens, -1))[:, head:].flatten(0, 1) for rows in (hidden, normal))
        query = layer.queries(normal, (turn[0][:, head:], turn[1][:, head:]))
        return layer.finish(hidden, attend(query, key, value, layer.scale).transpose(1, 2))
    query, tail = layer.queries(normal, turn).split([head, key.shape[2] - head], dim=2)
    parts = head_attention(query, key, value, layer.scale), attend(tail, key, value, layer.scale)
    return layer.finish(hidden, torch.cat([part.transpose(1, 2) for part in parts], dim=1))
