"""What differs between model families. To add one, write a Family and list it here by its `model_type`."""

from rollout.model.families.base import Family
from rollout.model.families.qwen import Qwen3VL, Qwen25VL
from rollout.model.families.smolvlm import SmolVLM
from rollout.model.families.text import TextOnly

FAMILIES: dict[str, Family] = {
    "qwen2_vl": Qwen25VL(),
    "qwen2_5_vl": Qwen25VL(),
    "qwen3_vl": Qwen3VL(),
    "idefics3": SmolVLM(),
    "llama": TextOnly(),
    "qwen2": TextOnly(),
    "qwen3": TextOnly(),
}
