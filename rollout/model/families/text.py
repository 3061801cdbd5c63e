"""Causal language models with Llama's layout, such as SmolLM2 and Qwen3. They read a screen's elements."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from rollout.errors import InputError
from rollout.model.families.base import Family, Features

BLIND = "this model reads only text, and the format shows screenshots. Set format.name=elements, without marks."


class TextOnly(Family):
    decoder = "model"
    sees = False

    def encode(self, model: Any, processor: Any, images: Sequence[Image.Image]) -> list[Features]:
        raise InputError(f"model.name: {BLIND}")

    def limit_pixels(self, model: Any, processor: Any, max_pixels: int) -> None:
        pass

    def pixel_limits(self, processor: Any) -> tuple[int, int]:
        return 0, 0
