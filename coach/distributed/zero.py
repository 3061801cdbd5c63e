"""A role's optimizer under DeepSpeed's ZeRO.

DeepSpeed gets the trainable weights alone, as one unit. The frozen ones belong to every role, and sampling needs a
role whole anyway. So at stage 3 a role is gathered while it works, and split while another does.
"""

import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.functional import pad

from coach.config.cluster import ClusterConfig
from coach.config.models import LearningConfig

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET = 50_000_000  # elements sent at once. DeepSpeed's default sets aside gigabytes for each role


class ZeroOptimizer:
    lockstep = True  # every backward pass talks to the other ranks

    def __init__(
        self, weights: dict[str, nn.Parameter], recipe: LearningConfig, cluster: ClusterConfig, bfloat16: bool
    ) -> None:
        self.weights, self._splits, self._gathered = weights, cluster.zero == 3, False
        self._deepspeed = _start_deepspeed(next(iter(weights.values())).device)
        exact = {name: weight.data.cpu() for name, weight in weights.items()} if bfloat16 else {}
        self._adamw = torch.optim.AdamW(weights.values(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)
        config = _config(cluster, recipe.grad_clip, bfloat16, sum(weight.numel() for weight in weights.values()))
        unit = _Unit(list(weights.values()))
        self._engine = self._deepspeed.initialize(model=unit, optimizer=self._adamw, config=config)[0]
        self.write_weights(exact)  # DeepSpeed makes its float32 copies from the rounded weights

    @contextmanager
    def gathered(self) -> Iterator[None]:
        if self._gathered or not self._splits:
            yield
            return
        with self._deepspeed.zero.GatheredParameters(list(self.weights.values())):
            self._gathered = True
            try:
                yield
            finally:
                self._gathered = False

    def close(self) -> None:
        """DeepSpeed's hooks would keep the weights and the optimizer's state alive."""
        self._engine.destroy()

    def begin(self) -> None:
        """DeepSpeed clears the gradients after each step."""

    def backward(self, compute: Callable[[], Tensor]) -> None:
        loss = self._engine(compute)
        # DeepSpeed averages over ranks, and skips a step only if a gradient is not finite.
        scale = torch.where(loss.isfinite(), distributed.get_world_size(), math.nan)
        self._engine.backward(loss * scale, scale_wrt_gas=False)

    def step(self, lr: float, loss: float) -> float | None:
        for group in self._adamw.param_groups:
            group["lr"] = lr
        self._engine.step()
        return float(self._engine.get_global_grad_norm()) if self._engine.was_step_applied() else None

    def read_weights(self) -> Iterator[tuple[str, Tensor]]:
        for name, weight in self.weights.items():
            yield name, self._deepspeed.utils.safe_get_full_fp32_param(weight)

    @torch.no_grad()
    def write_weights(self, values: Mapping[str, Tensor]) -> None:
        with self._deepspeed.zero.GatheredParameters([self.weights[name] for name in values], modifier_rank=0):
            for name, value in values.items():
                self.weights[name].copy_(value)
        for name, value in values.items():
            self._write(self.weights[name], value)

    def read_state(self, updates: int) -> Iterator[tuple[str, str, Tensor]]:
        for name, weight in self.weights.items() if updates else ():
            yield name, "step", torch.tensor(float(updates))
            for kind in MOMENTS:
                yield name, kind, self._deepspeed.utils.safe_get_full_optimizer_state(weight, kind)

    def write_state(self, state: Mapping[tuple[str, str], Tensor], updates: int) -> None:
        if not updates:
            return
        # AdamW has no moments until its first step. This one changes no weight.
        self.backward(lambda: 0 * torch.stack([weight.float().mean() for weight in self.weights.values()]).sum())
        self.step(0.0, 0.0)
        for (name, kind), value in state.items():
            if kind in MOMENTS:
                self._write(self.weights[name], value, kind)
        for own in self._adamw.state.values():
            own["step"].fill_(updates)

    def _write(self, weight: nn.Parameter, value: Tensor, *moment: str) -> None:
        """Sets this rank's part of the float32 weight, or of one of its moments."""
        utils = self._deepspeed.utils
        write = utils.safe_set_full_optimizer_state if moment else utils.safe_set_full_fp32_param
        if self._splits:  # there those two fail on a size that the ranks do not divide
            write = utils.safe_set_local_optimizer_state if moment else utils.safe_set_local_fp32_param
            size = distributed.get_world_size()
            value = pad(value.flatten(), (0, -value.numel() % size)).view(size, -1)[distributed.get_rank()]
        write(weight, value, *moment)


class _Unit(nn.Module):
    def __init__(self, weights: Sequence[nn.Parameter]) -> None:
        super().__init__()
        for index, weight in enumerate(weights):
            self.register_parameter(str(index), weight)

    def forward(self, compute: Callable[[], Tensor]) -> Tensor:
        return compute()


def _config(cluster: ClusterConfig, grad_clip: float, bfloat16: bool, elements: int) -> dict[str, Any]:
    bucket = min(BUCKET, elements)
    zero: dict[str, Any] = {"stage": cluster.zero, "reduce_bucket_size": bucket}
    if cluster.zero == 3:
        zero |= {"stage3_param_persistence_threshold": 0, "stage3_prefetch_bucket_size": 0}
        zero["memory_efficient_linear"] = False  # it would replace torch's linear for every role
    if cluster.offload != "none":
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": False}
    if cluster.offload == "all":
        zero["offload_param"] = {"device": "cpu", "pin_memory": False}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": bfloat16, "check_grad_overflow": True},
        "gradient_clipping": grad_clip,
        "managed_gradient_accumulation": False,  # the number of passes differs from update to update
        "train_micro_batch_size_per_gpu": 1,
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own AdamW needs a compiler
    }


@cache
def _start_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # which DeepSpeed takes for the GPU's number
    if not distributed.is_initialized():  # one rank, which can still offload
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    import deepspeed

    warnings.filterwarnings("ignore", "`torch.distributed.* is deprecated", FutureWarning)  # DeepSpeed's own calls
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # or a CPU run would compile it first
    return deepspeed
