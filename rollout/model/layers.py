"""A decoder layer's arithmetic, on the weights of transformers' and PEFT's modules.

Their own forward passes cannot leave rows out, and spend more of a decoding step on calls than on arithmetic.
These objects last for one pass or one round of sampling, since DeepSpeed replaces the weights' data between calls.
"""

from typing import Any

import torch
from peft.tuners import lora
from peft.tuners.lora.variants import ALoraLinearVariant
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm


class Projection:
    """A linear layer and its adapter, in the model's dtype whatever the trained weights are kept in."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        adapted = _has_plain_adapter(module)
        base = module.base_layer if adapted else module
        self.other = None if type(base) is nn.Linear else module  # such as DoRA, in an adapter made elsewhere
        self.adapter: tuple[Tensor, Tensor, float] | None = None
        if self.other is None:
            self.weight, self.bias = base.weight.to(dtype), None if base.bias is None else base.bias.to(dtype)
        if adapted:
            down, up = module.lora_A["default"].weight, module.lora_B["default"].weight
            self.adapter = down.to(dtype).T, up.to(dtype).T, module.scaling["default"]

    def __call__(self, rows: Tensor) -> Tensor:
        """[M, in] -> [M, out]."""
        if self.other is not None:
            with torch.autocast(rows.device.type, torch.bfloat16, enabled=rows.dtype == torch.bfloat16):
                return self.other(rows).to(rows.dtype)
        output = linear(rows, self.weight, self.bias)
        if self.adapter is None:
            return output
        down, up, scale = self.adapter
        return output.addmm_(rows.mm(down), up, alpha=scale)


class Norm:
    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self.weight, self.epsilon = module.weight.to(dtype), module.variance_epsilon

    def __call__(self, rows: Tensor) -> Tensor:
        return rms_norm(rows, self.weight.shape, self.weight, self.epsilon)


Rotation = tuple[Tensor, Tensor]  # cosines and signed sines, [B, T, 1, head width] each


def rotation(rotary: Any, positions: Tensor, dtype: torch.dtype) -> Rotation:
    """`positions` is [B, T, frequencies], or [B, T, 1] if they all take the same."""
    angles = (positions * rotary.inv_freq.float())[:, :, None]
    cos, sin = angles.cos() * rotary.attention_scaling, angles.sin() * rotary.attention_scaling
    return torch.cat([cos, cos], dim=-1).to(dtype), torch.cat([-sin, sin], dim=-1).to(dtype)


class Layer:
    """Llama's layout. Hidden states are [B * T, hidden], and heads are [B, heads, T, width]."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        attention, mlp = module.self_attn, module.mlp
        self.width, self.scale, self.activation = attention.head_dim, attention.scaling, mlp.act_fn
        self.q, self.k, self.v, self.o = (Projection(getattr(attention, f"{name}_proj"), dtype) for name in "qkvo")
        self.gate, self.up, self.down = (
            Projection(each, dtype) for each in (mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )
        self.norm, self.mlp_norm = Norm(module.input_layernorm, dtype), Norm(module.post_attention_layernorm, dtype)
        self.q_norm, self.k_norm = (
            Norm(getattr(attention, name), dtype) if hasattr(attention, name) else None for name in ("q_norm", "k_norm")
        )

    def queries(self, normal: Tensor, turn: Rotation) -> Tensor:
        return self._rotate(self.q(normal), self.q_norm, turn)

    def keys_and_values(self, normal: Tensor, turn: Rotation) -> tuple[Tensor, Tensor]:
        values = self.v(normal).view(*turn[0].shape[:2], -1, self.width).transpose(1, 2)
        return self._rotate(self.k(normal), self.k_norm, turn), values

    def finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """All that follows attention, whose output is [B, T, heads, width]."""
        hidden = hidden + self.o(attended.reshape(len(hidden), -1))
        normal = self.mlp_norm(hidden)
        return hidden + self.down(self.activation(self.gate(normal)) * self.up(normal))

    def _rotate(self, rows: Tensor, norm: Norm | None, turn: Rotation) -> Tensor:
        cos, sin = turn
        heads = rows.view(*cos.shape[:2], -1, self.width)
        heads = norm(heads) if norm else heads
        return torch.addcmul(heads * cos, heads.roll(self.width // 2, -1), sin).transpose(1, 2)


def _has_plain_adapter(module: Any) -> bool:
    return (
        type(module) is lora.Linear
        and type(module.base_layer) is nn.Linear
        and all(type(each) is ALoraLinearVariant for each in module.lora_variant.values())  # it meets only replies
        and module.lora_B["default"].bias is None
    )
