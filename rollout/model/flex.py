"""The tail's attention on CUDA: FlexAttention, whose kernel skips the blocks that no slot attends to."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import _config as shape_config
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from rollout.model.packing import TailLayout

log = logging.getLogger(__name__)

BLOCK = 128


class BlockAttention:
    """Queries and keys are padded to whole blocks, so that one compiled kernel serves every length."""

    def __init__(self, layout: TailLayout) -> None:
        self.mask, self.kernel = block_mask(layout), _compiled()

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        slots, (queries, keys) = query.shape[2], self.mask.seq_lengths
        padded = _padded(query, queries), _padded(key, keys), _padded(value, keys)
        # Sizes that happen to be equal in one batch must not be compiled as if they always were.
        with shape_config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            return self.kernel(*padded, block_mask=self.mask, scale=scale, enable_gqa=True)[:, :, :slots]


def block_mask(layout: TailLayout) -> BlockMask:
    """Worked out from where each reply starts, so no dense mask is ever made."""
    (screens, tail), device = layout.first.shape, layout.first.device
    slots = torch.arange(_whole_blocks(tail), device=device)
    last = (layout.head + slots).to(torch.int32)  # a slot attends from `first` to `last`, and to the prompt
    first = (layout.head + torch.cat([layout.first, slots[tail:].expand(screens, -1)], dim=1)).to(torch.int32)
    keys = torch.arange(_whole_blocks(layout.head + tail), device=device)
    in_prompt = (keys < layout.lengths[:, None]) | (keys == layout.head)

    def sees(screen: Tensor, head: Tensor, slot: Tensor, key: Tensor) -> Tensor:
        # Only tensors are captured: a new number would be a new kernel.
        return in_prompt[screen, key] | ((key >= first[screen, slot]) & (key <= last[slot]))

    starts, prompt = keys[::BLOCK], in_prompt.view(screens, 1, -1, BLOCK)
    firsts, lasts = first.view(screens, -1, BLOCK, 1), last.view(-1, BLOCK, 1)  # both rise along a block
    some = prompt.any(dim=3) | ((starts + BLOCK > firsts[:, :, 0]) & (starts <= lasts[:, -1]))
    full = prompt.all(dim=3) | ((starts >= firsts[:, :, -1]) & (starts + BLOCK - 1 <= lasts[:, 0]))
    return BlockMask.from_kv_blocks(*_listed(some & ~full), *_listed(full), BLOCK_SIZE=BLOCK, mask_mod=sees)


@cache
def kernel_works(heads: int, key_heads: int, width: int, dtype: torch.dtype, device: torch.device) -> bool:
    """Tries both directions once. Compiling needs Triton and a C compiler, which not every machine has."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            tail = torch.arange(3 * BLOCK, device=device)[None]
            attend = BlockAttention(TailLayout(2 * BLOCK, tail.new_tensor([2 * BLOCK]), tail))
            query, key, value = (
                torch.zeros(1, count, blocks * BLOCK, width, dtype=dtype, device=device, requires_grad=True)
                for count, blocks in ((heads, 3), (key_heads, 5), (key_heads, 5))
            )
            attend(query, key, value, width**-0.5).sum().backward()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        log.warning("FlexAttention does not work here, so replies use masked attention, which is slower: %s", cause)
        return False
    return True


@cache
def _compiled() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=True)


def _listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """[B, query blocks, key blocks] -> how many each row has, and their indices first. One head stands for all."""
    chosen = blocks[:, None].to(torch.int32)
    return chosen.sum(dim=3, dtype=torch.int32), chosen.argsort(dim=3, descending=True, stable=True).to(torch.int32)


def _padded(heads: Tensor, slots: int) -> Tensor:
    """Always contiguous, since other strides would be another kernel."""
    return pad(heads, (0, 0, 0, slots - heads.shape[2])).contiguous()


def _whole_blocks(slots: int) -> int:
    return -(-slots // BLOCK) * BLOCK
