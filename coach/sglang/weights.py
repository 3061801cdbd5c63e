"""The policy's weights as a folder that a server can load."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rollout.errors import InputError
from rollout.model.network import Network
from rollout.model.source import ADAPTER_FILE, ADAPTER_TENSORS
from rollout.model.weights import require_file

Kind = Literal["adapter", "full", "base"]  # "base" is the model that the server started with

NAME_PREFIX = "coach-"
PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")

_UNREAD = (
    "use_rslora",
    "use_dora",
    "rank_pattern",
    "alpha_pattern",
    "modules_to_save",
    "lora_bias",
    "alora_invocation_tokens",
)


@dataclass(frozen=True)
class Weights:
    kind: Kind
    series: str  # shared by every version of one run, resumed or not
    label: str
    parent: Path

    @property
    def name(self) -> str:
        return self.series + self.label

    @property
    def folder(self) -> Path:
        return self.parent / self.name


def kind_of(network: Network) -> Kind:
    return "adapter" if network.has_adapter else "base" if network.shares_weights else "full"


def adapter_rank(network: Network) -> int:
    return network.model.peft_config["default"].r


def write_weights(network: Network, weights: Weights) -> None:
    weights.folder.mkdir(parents=True)
    try:
        if weights.kind == "adapter":
            _write_adapter(network, weights.folder)
        elif weights.kind == "full":
            _write_model(network, weights.folder)
    except SafetensorError as error:
        raise OSError(f"cannot write {weights.folder}: {error}. Free some disk space") from error


def check_adapter(folder: Path, decoder: str) -> int:
    """Refuses a starting adapter that SGLang would compute differently, and returns its rank."""
    config = json.loads((folder / ADAPTER_FILE).read_bytes())
    where, fix = f"model.name: the adapter in {folder}", "Merge it into its model first, or set actor.tuning=full."
    if unread := [key for key in _UNREAD if config.get(key)]:
        raise InputError(f"{where} uses {unread[0]}, which SGLang does not apply. {fix}")
    try:
        with safe_open(require_file(folder / ADAPTER_TENSORS), "pt") as tensors:
            names = tensors.keys()
    except SafetensorError as error:
        raise InputError(f"{where} cannot be read: {error}. Restore {ADAPTER_TENSORS}.") from error
    for name in names:
        if f"{decoder}.layers." not in name or ".lora_" not in name or not _targets([name]) <= set(PROJECTIONS):
            raise InputError(f"{where} holds {name}, and SGLang adapts only the language layers' projections. {fix}")
    return config["r"]


def _targets(names: Iterable[str]) -> set[str]:
    return {name.partition(".lora_")[0].rpartition(".")[2] for name in names}


def _write_adapter(network: Network, folder: Path) -> None:
    """PEFT's own folder would name its targets by a regular expression, which SGLang refuses."""
    tensors = {
        name.replace(".default.", "."): weight.detach().to("cpu", copy=True)  # under ZeRO they share one buffer
        for name, weight in network.model.named_parameters()
        if ".lora_" in name
    }
    config = network.model.peft_config["default"]
    described = {"peft_type": "LORA", "r": config.r, "lora_alpha": config.lora_alpha}
    save_file(tensors, folder / ADAPTER_TENSORS)
    (folder / ADAPTER_FILE).write_text(json.dumps(described | {"target_modules": sorted(_targets(tensors))}))


def _write_model(network: Network, folder: Path) -> None:
    """In the server's precision: the trainer's float32 master weights would double the size."""
    copies: dict[int, Any] = {}  # tied weights must stay one tensor
    state = network.plain.state_dict(keep_vars=True)
    for weight in state.values():
        if id(weight) not in copies:
            copies[id(weight)] = weight.detach().to("cpu", network.dtype, copy=True)
    network.plain.save_pretrained(folder, state_dict={name: copies[id(weight)] for name, weight in state.items()})
