"""The sizes of a model that decide its memory."""

import copy
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from PIL import Image

from rollout.errors import InputError
from rollout.formats.frames import Size
from rollout.model.families import FAMILIES
from rollout.model.loading import check_model
from rollout.model.source import ADAPTER_FILE


@dataclass(frozen=True)
class Shape:
    weights: int  # all of them
    language: int  # the decoder's and the output layer's, which full tuning trains
    projections: int  # of the decoder's layers
    adapter: int  # weights per unit of LoRA rank
    layers: int
    hidden: int
    mlp: int
    queries: int  # numbers per token, over all heads
    keys: int
    vocabulary: int
    saved: Mapping[str, int | None]  # roles that come with the model: an adapter's rank, or None for a whole decoder
    levels: int = 0  # vectors that the vision tower gives per image token. A text model has none
    vision_hidden: int = 0
    vision_mlp: int = 0
    patches: int = 0  # per image token
    patch_pixels: int = 0
    image_tokens: Callable[[Size, int | None], int] = lambda screen, max_pixels: 0  # of a screenshot


def read_shape(name: str) -> Shape:
    source = check_model(name)
    config = hf.AutoConfig.from_pretrained(source.base, local_files_only=True)  # check_model has fetched it
    family = FAMILIES[config.model_type]
    with torch.device("meta"):
        model = family.auto_class.from_config(config)
    decoder = model.get_submodule(family.decoder)
    projections = [module for path, module in decoder.layers.named_modules() if path.endswith("_proj")]
    layer = decoder.layers[0]
    return Shape(
        weights=sum(weight.numel() for weight in model.parameters()),
        language=sum(weight.numel() for weight in {*decoder.parameters(), *model.lm_head.parameters()}),
        projections=sum(each.weight.numel() for each in projections),
        adapter=sum(each.in_features + each.out_features for each in projections),
        layers=len(decoder.layers),
        hidden=decoder.config.hidden_size,
        mlp=decoder.config.intermediate_size,
        queries=layer.self_attn.q_proj.out_features,
        keys=layer.self_attn.k_proj.out_features,
        vocabulary=model.lm_head.out_features,
        saved={role: _saved_rank(folder / ADAPTER_FILE) for role, folder in source.saved.items()},
        **(_vision(model, source.processor) if family.sees else {}),
    )


def _vision(model: Any, processor: str) -> dict[str, Any]:
    vision = model.config.vision_config
    merge = getattr(vision, "spatial_merge_size", None) or model.config.scale_factor
    hidden = getattr(vision, "embed_dim", None) or vision.hidden_size
    return {
        "levels": 1 + len(getattr(vision, "deepstack_visual_indexes", ())),
        "vision_hidden": hidden,
        "vision_mlp": getattr(vision, "intermediate_size", None) or hidden * vision.mlp_ratio,
        "patches": merge**2,
        "patch_pixels": vision.patch_size**2,
        "image_tokens": cache(partial(_image_tokens, model, _local_processor(processor), vision.patch_size * merge)),
    }


def _saved_rank(path: Path) -> int | None:
    if not path.is_file():
        return None
    try:
        return int(json.loads(path.read_bytes())["r"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: gives no adapter rank ({error!r}). Restore it or use another folder.") from error


def _local_processor(name: str) -> Any:
    """None if it has not been downloaded: an estimate is not worth minutes of retries where there is no network."""
    try:
        processor = hf.AutoProcessor.from_pretrained(name, local_files_only=True)
    except (OSError, ValueError, TypeError):
        return None
    return processor if hasattr(processor, "image_processor") else None


def _image_tokens(model: Any, processor: Any, side: int, screen: Size, max_pixels: int | None) -> int:
    """`side` is the pixels along one image token."""
    if processor is None:
        return math.ceil(min(math.prod(screen), max_pixels or math.inf) / side**2)
    if max_pixels:
        processor = copy.copy(processor)
        processor.image_processor = copy.deepcopy(processor.image_processor)
        FAMILIES[model.config.model_type].limit_pixels(model, processor, max_pixels)
    shown = processor(text=processor.image_token, images=[Image.new("RGB", screen)], add_special_tokens=False)
    return len(shown.input_ids[0])
