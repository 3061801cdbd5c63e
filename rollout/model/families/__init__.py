"""What differs between model families. To add one, write a Family and list it here by its `model_type`."""

from rollout.model.families.base import Family
from rollout.model.families.qwen import Qwen3VLFamily, Qwen25VLFamily
from rollout.model.families.smolvlm import SmolVLM
from rollout.model.families.text import TextOnly

FAMILIES: dict[str, Family] = {
    "qwen2_vl": Qwen25VLFamily(),
    "qwen2_5_vl": Qwen25VLFamily(),
    "qwen3_vl": Qwen3VLFamily(),
    "idefics3": SmolVLM(),
    "llama": TextOnly(),
    "qwen2": TextOnly(),
    "qwen3": TextOnly(),
}
