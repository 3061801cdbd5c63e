"""One more token for each of N replies to each of B prompts.

A decoding step is bound by the number of calls, not by arithmetic, and a device waits for every one. So this looks
the weights up once, writes into a cache that never moves, and never copies keys for grouped heads.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rollout.model.forward import Cache
from rollout.model.layers import Layer, Norm, rotation
from rollout.model.packing import TailLayout


class ReplyDecoder:
    def __init__(self, decoder: Any, cache: Cache, layout: TailLayout, starts: Tensor, n: int, steps: int) -> None:
        """`cache` holds the prompts, and is emptied. Replies take positions from `starts` [B]."""
        screens, heads, self.filled, width = cache[0][0].shape
        device, self.dtype = cache[0][0].device, cache[0][0].dtype
        self.embed, self.norm = decoder.get_input_embeddings(), Norm(decoder.norm, self.dtype)
        self.layers = [Layer(module, self.dtype) for module in decoder.layers]
        self.n, self.step = n, 0
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []
        while cache:  # or the prompts would be held twice
            for buffers, known in zip((self.keys, self.values), cache.pop(0), strict=True):
                buffers.append(known.new_empty(screens, heads, self.filled + n * steps, width))
                buffers[-1][:, :, : self.filled] = known

        sees_prompt = layout.sees(torch.zeros(n, dtype=torch.long), torch.arange(self.filled))
        sees_itself = torch.eye(n, dtype=torch.bool).repeat(1, steps).expand(screens, -1, -1)
        groups = decoder.config.num_attention_heads // heads
        visible = torch.cat([sees_prompt, sees_itself], dim=2).to(device).repeat(1, groups, 1)
        self.mask = torch.where(visible, 0.0, -torch.inf).to(self.dtype)[:, None]  # [B, 1, groups * N, slots]
        # Replies are text, on which every axis has the same position.
        positions = (starts[:, None] + torch.arange(steps)).to(device)[..., None]
        self.cos, self.sin = rotation(decoder.rotary_emb, positions, self.dtype)

    def keep(self, rows: Tensor) -> None:
        """Drops the other prompts, whose replies have all ended."""
        self.mask, self.cos, self.sin = self.mask[rows], self.cos[rows], self.sin[rows]
        for buffers in (self.keys, self.values):
            for index, buffer in enumerate(buffers):
                buffers[index] = buffer[rows]

    def __call__(self, tokens: Tensor) -> Tensor:
        """The last layer's output. [B, N] -> [B * N, hidden]."""
        n, filled = self.n, self.filled + self.n
        screens, heads, _, width = self.keys[0].shape
        cos, sin = (each[:, self.step, None].expand(-1, n, -1, -1) for each in (self.cos, self.sin))
        turn, mask = (cos, sin), self.mask[..., :filled]
        hidden = self.embed(tokens.flatten()).to(self.dtype)
        for layer, keys, values in zip(self.layers, self.keys, self.values, strict=True):
            normal, keys, values = layer.norm(hidden), keys.narrow(2, 0, filled), values.narrow(2, 0, filled)
            keys[:, :, -n:], values[:, :, -n:] = layer.keys_and_values(normal, turn)
            query = layer.queries(normal, turn).reshape(screens, heads, -1, width)  # heads that share keys are rows
            attended = scaled_dot_product_attention(query, keys, values, mask, scale=layer.scale)
            hidden = layer.finish(hidden, attended.reshape(screens, -1, n, width).transpose(1, 2))
        self.step, self.filled = self.step + 1, filled
        return self.norm(hidden)
