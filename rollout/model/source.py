"""Where a model comes from: a built-in name, a folder, or the Hugging Face hub."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from rollout.errors import InputError, SettingError
from rollout.io.digests import files_digest
from rollout.io.paths import find_moved
from rollout.io.versions import read_versioned, reading

EXPORT_VERSION = 1
EXPORT_FILE = "coach.json"
ADAPTER_FILE, ADAPTER_TENSORS = "adapter_config.json", "adapter_model.safetensors"
BASE_FOLDER = "base"
SCORERS = ("critic", "prm")
SHIPPED = {name: Path(__file__).parent / name.replace("-", "_") for name in ("tiny-phone", "tiny-planner", "tiny-long")}
UNTRAINED = tuple(
    f"untrained-{name}"
    for name in ("qwen3-vl", "qwen2.5-vl", "qwen2-vl", "smolvlm", "qwen3.5", "qwen3-vl-moe", "glm-4v", "gemma3")
)


@dataclass(frozen=True)
class ModelSource:
    base: str  # what transformers loads
    processor: str
    saved: dict[str, Path] = field(default_factory=dict)  # roles that come with weights of their own
    four_bit: bool = False  # whether its adapter was trained on the base in 4 bits
    max_pixels: int | None = None  # that it was trained with


def find_source(name: str) -> ModelSource:
    folder = SHIPPED.get(name, Path(name))
    if not folder.is_dir():
        if folder.is_absolute():
            raise SettingError("model.name", f"there is no folder {name}. Name a model folder or a Hugging Face model.")
        return ModelSource(name, name)
    record = read_versioned(folder / EXPORT_FILE, EXPORT_VERSION) if (folder / EXPORT_FILE).is_file() else {}
    pixels = record["max_pixels"] if isinstance(record.get("max_pixels"), int) else None
    saved = {role: folder / role for role in SCORERS if (folder / role).is_dir()}
    if not (folder / ADAPTER_FILE).is_file():
        return ModelSource(str(folder), str(folder), saved, max_pixels=pixels)
    with reading(folder / ADAPTER_FILE):
        named = json.loads((folder / ADAPTER_FILE).read_bytes()).get("base_model_name_or_path")
    base = str(folder / BASE_FOLDER) if (folder / BASE_FOLDER).is_dir() else named
    if not base or not isinstance(base, str):
        raise InputError(f"{folder / ADAPTER_FILE}: names no base model. Set its base_model_name_or_path.")
    if (moved := find_moved(base, folder)) != base and weights_digest(Path(moved)) == exported_base(folder):
        base = moved
    processor = str(folder) if (folder / "tokenizer_config.json").is_file() else base
    return ModelSource(base, processor, saved | {"actor": folder}, bool(record.get("four_bit")), pixels)


def weights_digest(folder: Path) -> str:
    """Training changes whole tensors, so a sample of each file is enough."""
    return files_digest((folder, file) for file in folder.glob("*.safetensors"))


def base_digest(base: str) -> str | None:
    """None for a hub model that has not been downloaded."""
    folder = Path(base) if Path(base).is_dir() else hub_snapshot(base)
    return weights_digest(folder) if folder else None


def exported_base(folder: Path) -> str | None:
    """The digest of the weights that an exported adapter was trained on."""
    return (
        read_versioned(folder / EXPORT_FILE, EXPORT_VERSION).get("base") if (folder / EXPORT_FILE).is_file() else None
    )


def hub_snapshot(name: str) -> Path | None:
    """The folder in the cache, which is named after the commit."""
    from huggingface_hub import try_to_load_from_cache  # slow to import, and only hub models need it

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # not a hub name, which loading reports
        return None
    return Path(config).parent if isinstance(config, str) else None
