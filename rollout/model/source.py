"""Where a model comes from: a built-in name, a folder, or the Hugging Face hub."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from rollout.errors import InputError, SettingError
from rollout.io.versions import read_versioned, reading

EXPORT_VERSION = 1
EXPORT_FILE = "coach.json"
ADAPTER_FILE, ADAPTER_TENSORS = "adapter_config.json", "adapter_model.safetensors"
BASE_FOLDER = "base"
SCORERS = ("critic", "prm")
SHIPPED = {
    name: Path(__file__).parent / name.replace("-", "_")
    for name in ("tiny-phone", "tiny-pointer", "tiny-five-apps", "tiny-planner")
}
UNTRAINED = ("untrained-qwen3-vl", "untrained-qwen2.5-vl", "untrained-qwen2-vl", "untrained-smolvlm")


@dataclass(frozen=True)
class ModelSource:
    base: str  # what transformers loads
    processor: str
    saved: dict[str, Path] = field(default_factory=dict)  # roles that come with weights of their own


def find_source(name: str) -> ModelSource:
    folder = SHIPPED.get(name, Path(name))
    if not folder.is_dir():
        if folder.is_absolute():
            raise SettingError("model.name", f"there is no folder {name}. Name a model folder or a Hugging Face model.")
        return ModelSource(name, name)
    if (folder / EXPORT_FILE).is_file():
        read_versioned(folder / EXPORT_FILE, EXPORT_VERSION)
    saved = {role: folder / role for role in SCORERS if (folder / role).is_dir()}
    if not (folder / ADAPTER_FILE).is_file():
        return ModelSource(str(folder), str(folder), saved)
    with reading(folder / ADAPTER_FILE):
        named = json.loads((folder / ADAPTER_FILE).read_bytes()).get("base_model_name_or_path")
    base = str(folder / BASE_FOLDER) if (folder / BASE_FOLDER).is_dir() else named
    if not base or not isinstance(base, str):
        raise InputError(f"{folder / ADAPTER_FILE}: names no base model. Set its base_model_name_or_path.")
    return ModelSource(
        base, str(folder) if (folder / "tokenizer_config.json").is_file() else base, saved | {"actor": folder}
    )
