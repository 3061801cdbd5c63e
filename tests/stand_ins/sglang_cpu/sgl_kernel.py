"""Lets SGLang's wheel, which is built for CUDA, serve on a CPU. Put this folder on the server's PYTHONPATH.

The model, the adapters and the log-probabilities all run on SGLang's own plain torch code.
"""

import numpy as np
import torch

# Models that we never run look these up as they are imported.
for operator in (
    "fused_gdn_gating_cpu",
    "fused_qk_gemma_rmsnorm_cpu",
    "fused_qk_gemma_rmsnorm_with_gate_cpu",
    "fused_qkvzba_split_reshape_cat_contiguous_cpu",
    "fused_sigmoid_gating_delta_rule_update_cpu",
    "fused_sigmoid_mul_cpu",
):
    torch.library.define(f"sgl_kernel::{operator}", "() -> ()")


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def _noise(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Seeded sampling needs only uniform bits that depend on the seed and the position, so this is no MurmurHash."""
    keys = zip(seeds.tolist(), positions.tolist(), strict=True)
    rows = [np.random.default_rng([s % 2**64, p]).integers(2**32, size=len(columns), dtype=np.uint32) for s, p in keys]
    return torch.from_numpy(np.stack(rows))


def _unpinned(make):
    return lambda *arguments, pin_memory=False, **keywords: make(*arguments, **keywords)


# The adapters' code pins memory, which takes a GPU's driver.
torch.tensor, torch.zeros = _unpinned(torch.tensor), _unpinned(torch.zeros)
torch.Tensor.pin_memory = lambda tensor: tensor


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name} is compiled, and this stand-in has no such kernel")

    return missing
