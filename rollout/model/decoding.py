"""One more token for each of N replies to each of B prompts.

A decoding step is bound by the number of calls, not by arithmetic, and a device waits for every one. So this runs
the layers' own projections with little in between, writes into a cache that never moves, and never copies keys for
grouped heads. Replies are text, on which every family's rotary embedding is the plain one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, scaled_dot_product_attention


class ReplyDecoder:
    def __init__(self, decoder: Any, cache: Any, lengths: Tensor, starts: Tensor, n: int, steps: int) -> None:
        """`cache` holds the prompts, which have these `lengths` [B]. Replies take positions from `starts` [B]."""
        self.decoder, self.n, self.step = decoder, n, 0
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []
        for layer in cache.layers:
            for buffers, known in ((self.keys, layer.keys), (self.values, layer.values)):
                screens, heads, self.filled, width = known.shape
                buffers.append(known.new_empty(screens, heads, self.filled + n * steps, width))
                buffers[-1][:, :, : self.filled] = known
            layer.keys = layer.values = None  # or the prompts would be held twice
        device, dtype = self.keys[0].device, self.keys[0].dtype

        sees_prompt = (torch.arange(self.filled) < lengths[:, None])[:, None].expand(-1, n, -1)
        sees_itself = torch.eye(n, dtype=torch.bool).repeat(1, steps).expand(screens, -1, -1)
        groups = decoder.config.num_attention_heads // heads
        visible = torch.cat([sees_prompt, sees_itself], dim=2).to(device).repeat(1, groups, 1)
        self.mask = torch.where(visible, 0.0, -torch.inf).to(dtype)[:, None]  # [B, 1, groups * N, slots]

        rotary = decoder.rotary_emb
        angles = (starts[:, None] + torch.arange(steps)).to(device)[:, :, None, None, None] * rotary.inv_freq.float()
        cos, sin = angles.cos() * rotary.attention_scaling, angles.sin() * rotary.attention_scaling
        self.cos, self.sin = torch.cat([cos, cos], dim=-1).to(dtype), torch.cat([-sin, sin], dim=-1).to(dtype)

    def keep(self, rows: Tensor) -> None:
        """Drops the other prompts, whose replies have all ended."""
        self.mask, self.cos, self.sin = self.mask[rows], self.cos[rows], self.sin[rows]
        for buffers in (self.keys, self.values):
            for index, buffer in enumerate(buffers):
                buffers[index] = buffer[rows]

    def __call__(self, tokens: Tensor) -> Tensor:
        """The last layer's output. [B, N] -> [B, N, hidden]."""
        new = slice(self.filled, self.filled + self.n)
        cos, sin, mask = self.cos[:, self.step], self.sin[:, self.step], self.mask[..., : new.stop]
        screens, heads, _, width = self.keys[0].shape
        split = (screens, self.n, -1, width)

        def rotate(vectors: Tensor, norm: Any) -> Tensor:
            """[B * N, heads * width] -> [B, heads, N, width]."""
            vectors = vectors.view(split) if norm is None else _normalise(norm, vectors.view(split))
            return torch.addcmul(vectors * cos, vectors.roll(width // 2, -1), sin).transpose(1, 2)

        hidden = self.decoder.get_input_embeddings()(tokens.flatten())
        for layer, keys, values in zip(self.decoder.layers, self.keys, self.values, strict=True):
            attention, normal = layer.self_attn, _normalise(layer.input_layernorm, hidden)
            query = rotate(attention.q_proj(normal), getattr(attention, "q_norm", None))
            keys[:, :, new] = rotate(attention.k_proj(normal), getattr(attention, "k_norm", None))
            values[:, :, new] = attention.v_proj(normal).view(split).transpose(1, 2)
            mixed = scaled_dot_product_attention(
                query.reshape(screens, heads, -1, width).to(keys.dtype),  # heads that share keys count as more queries
                *(keys[:, :, : new.stop], values[:, :, : new.stop], mask),
                scale=attention.scaling,
            )
            mixed = mixed.reshape(screens, -1, self.n, width).transpose(1, 2).reshape(len(hidden), -1)
            hidden = hidden + attention.o_proj(mixed)
            hidden = hidden + layer.mlp(_normalise(layer.post_attention_layernorm, hidden))
        self.step, self.filled = self.step + 1, new.stop
        return _normalise(self.decoder.norm, hidden).view(screens, self.n, -1)


def _normalise(norm: Any, vectors: Tensor) -> Tensor:
    weight = norm.weight
    return rms_norm(vectors.to(weight.dtype), weight.shape, weight, norm.variance_epsilon)
