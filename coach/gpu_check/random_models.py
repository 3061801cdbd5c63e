"""Models of a published shape with random weights, which need no download."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers as hf

from coach.agent.agent import Agent
from coach.agent.building import build_agent
from coach.config.schema import Recipe
from coach.sizing.advice import overridden
from rollout.formats import load_format
from rollout.model.untrained import build_untrained
from rollout.types import Screen, State

SCREEN = (1080, 2400)


@dataclass(frozen=True)
class ModelSize:
    """Qwen2.5-VL-7B, unless told otherwise."""

    layers: int = 28
    heads: int = 28
    key_heads: int = 4
    head: int = 128
    mlp: int = 18944
    vocabulary: int = 152064
    vision_layers: int = 32
    vision_heads: int = 16
    vision_head: int = 80
    vision_mlp: int = 3420
    hidden: int | None = None  # only Qwen3.5 states it


NARROW = ModelSize(2, 7, 1, 32, 1184, 9504, 2, 2, 40, 214)  # a sixteenth as wide
QWEN35_4B = ModelSize(32, 16, 4, 256, 9216, 248320, 24, 16, 64, 4096, hidden=2560)


def model_config(size: ModelSize, token_ids: dict[str, int]) -> Any:
    hidden = size.hidden or size.heads * size.head
    sections = [size.head // 8, size.head * 3 // 16, size.head * 3 // 16]
    text = {
        "hidden_size": hidden,
        "intermediate_size": size.mlp,
        "num_hidden_layers": size.layers,
        "num_attention_heads": size.heads,
        "num_key_value_heads": size.key_heads,
        "vocab_size": size.vocabulary,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": sections},
        "bos_token_id": None,
        "eos_token_id": None,
    }
    vision = {
        "depth": size.vision_layers,
        "hidden_size": size.vision_heads * size.vision_head,
        "intermediate_size": size.vision_mlp,
        "num_heads": size.vision_heads,
        "out_hidden_size": hidden,
        "fullatt_block_indexes": list(range(size.vision_layers - 1, -1, -8))[::-1],
    }
    if not size.hidden:
        return hf.Qwen2_5_VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=False, **token_ids)
    text |= {"head_dim": size.head, "linear_key_head_dim": size.head // 2, "linear_value_head_dim": size.head // 2}
    text |= {"linear_num_key_heads": size.heads, "linear_num_value_heads": 2 * size.heads}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    return hf.Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True, **token_ids)


def write_model(folder: Path, size: ModelSize, recipe: Recipe) -> None:
    """A config and a processor, with no weights. Each word of the prompt is a token, as most are for the real one."""
    chat = load_format(recipe.format.name, recipe.format.args).messages(State("a", Screen("", SCREEN, folder)))
    texts = [part for message in chat for part in message.parts if isinstance(part, str)]
    name, patch_size = ("untrained-qwen3.5", 16) if size.hidden else ("untrained-qwen2.5-vl", 14)
    tiny, processor = build_untrained(name, re.findall(r"[a-z0-9]+", " ".join(texts).lower()), 0)
    processor.image_processor = hf.Qwen2VLImageProcessor(
        size={"shortest_edge": 3136, "longest_edge": 12845056}, patch_size=patch_size
    )
    processor.save_pretrained(folder)
    names = [f"{kind}_token_id" for kind in ("image", "video", "vision_start", "vision_end")]
    model_config(size, {name: getattr(tiny.config, name) for name in names}).save_pretrained(folder)


def random_agent(recipe: Recipe, folder: Path) -> Agent:
    """The product's own agent, except that the backbone's weights are drawn on the device and not read from disk."""

    def draw(name: str, device: torch.device, dtype: torch.dtype, four_bit: bool) -> Any:
        torch.manual_seed(0)
        with device:
            return hf.AutoModelForImageTextToText.from_config(hf.AutoConfig.from_pretrained(name), dtype=dtype)

    with patch("rollout.model.loading.load_base", draw):
        return build_agent(recipe, str(folder))


def write_prm(folder: Path, recipe: Recipe) -> None:
    """A new network critic's adapter and head, which is the form that a learned PRM has."""
    adapters = {"algorithm.returns": "paper", "prm.name": "none", "actor.tuning": "lora", "critic.tuning": "lora"}
    scorer = random_agent(overridden(recipe, adapters), folder).scorers["critic"]
    scorer.network.save_adapter(folder / "prm", str(folder))
    scorer.save_head(folder / "prm")
