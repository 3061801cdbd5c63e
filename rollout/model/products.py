"""Matrix products in float32 on an x86 CPU.

torch gives them to MKL, which on AMD's AVX-512 has a third of oneDNN's speed. With AVX2 alone, MKL is the faster.
"""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear as torch_linear

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
WORTH_IT = 2**22  # multiplications. oneDNN first builds a kernel for each new shape


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """[..., in], [out, in], [out] -> [..., out]."""
    if not (HAS_ONEDNN and rows.is_cpu and rows.dtype == weight.dtype == torch.float32):
        return torch_linear(rows, weight, bias)
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or rows.numel() * len(weight) < WORTH_IT:
        return torch_linear(rows, weight, bias)
    if not torch.is_grad_enabled():
        return _product(rows, weight, bias)
    return _Linear.apply(rows, weight, bias)


def use_in(model: nn.Module) -> None:
    """For the modules that run their own passes, such as a vision tower."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.forward = MethodType(_forward, module)  # type: ignore[method-assign]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        (rows, weight), (gradient,), wanted = context.saved_tensors, gradients, context.needs_input_grad
        flat = gradient.flatten(0, -2)
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(flat.T, rows.flatten(0, -2).T) if wanted[1] else None,
            flat.sum(dim=0) if wanted[2] else None,
        )


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _forward(module: nn.Linear, rows: Tensor) -> Tensor:
    return linear(rows, module.weight, module.bias)
