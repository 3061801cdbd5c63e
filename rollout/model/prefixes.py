"""One frozen pass over each prompt, for every role whose adapter acts only on replies."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rollout.model.attention import tail_attention
from rollout.model.caching import FeatureCache
from rollout.model.families.base import Family
from rollout.model.forward import Cache, run_decoder, run_layer
from rollout.model.layers import Layer, Norm, rotation
from rollout.model.packing import Inputs, Prompt, prompt_inputs


class Prefixes:
    def __init__(self, model: Any, family: Family, megabytes: int) -> None:
        self.model, self.family = model, family
        self.cache = FeatureCache[Tensor](megabytes)

    def __call__(self, prompts: Sequence[Prompt]) -> Cache:
        """Each layer's keys and values for the heads of these prompts, padded as in a packed row."""
        heads = [self.cache.fetch(prompt.key, partial(self._read, prompt)) for prompt in prompts]
        padded = pad_sequence(heads, batch_first=True)
        return [
            (keys, values) for keys, values in rearrange(padded, "b slot layer kv head d -> layer kv b head slot d")
        ]

    @torch.no_grad()
    def _read(self, prompt: Prompt) -> Tensor:
        layers: Cache = []
        decoder, inputs = self.model.get_submodule(self.family.decoder), prompt_inputs([prompt])
        run_decoder(decoder, self.family, inputs, self.model.dtype, self.model.device, False, layers)
        stacked = torch.stack([torch.cat(pair) for pair in layers])
        return rearrange(stacked, "layer kv head slot d -> slot layer kv head d")[:-1].contiguous()


def run_tails(
    decoder: Any,
    inputs: Inputs,
    heads: Cache,
    dtype: torch.dtype,
    device: torch.device,
    recompute: bool,
    cache: Cache | None,
) -> Tensor:
    """As `run_decoder`, where the heads' keys and values are known. Padding, often half the slots, only attends."""
    tail = slice(inputs.layout.head, None)
    used = torch.arange(inputs.layout.first.shape[1]) < inputs.tails[:, None]  # [B, R], of which M are True
    slots, rows = used.flatten().nonzero()[:, 0].to(device), (used.flatten().cumsum(0) - 1).to(device)
    positions = inputs.positions[0, :, tail][used].to(device)  # a tail is text, with the same on every axis
    turn = rotation(decoder.rotary_emb, positions[None, :, None], dtype)
    attend = tail_attention(inputs.layout, decoder.config, dtype, device)

    def padded(own: Tensor) -> Tensor:
        """[1, heads, M, width] -> [B, heads, R, width]."""
        return own[0].transpose(0, 1).index_select(0, rows).unflatten(0, used.shape).transpose(1, 2)

    def tail_layer(module: Any, known: tuple[Tensor, Tensor], hidden: Tensor) -> Tensor:
        layer = Layer(module, dtype)
        normal = layer.norm(hidden)
        pairs = zip(known, layer.keys_and_values(normal, turn), strict=True)
        key, value = (torch.cat([head, padded(own)], dim=2) for head, own in pairs)
        if cache is not None:
            cache.append((key, value))
        attended = attend(padded(layer.queries(normal, turn)), key, value, layer.scale)
        return layer.finish(hidden, attended.transpose(1, 2).flatten(0, 1).index_select(0, slots))

    hidden = decoder.get_input_embeddings()(inputs.ids[:, tail][used].to(device)).to(dtype)
    for module, known in zip(decoder.layers, heads, strict=True):
        hidden = run_layer(partial(tail_layer, module, known), hidden, recompute)
    return Norm(decoder.norm, dtype)(hidden).index_select(0, rows)
