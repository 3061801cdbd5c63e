"""Loads a model and its processor, and says what to fix when it cannot."""

import os
from typing import Any

import torch
import transformers as hf
from safetensors import SafetensorError

from rollout.errors import InputError
from rollout.model.families import FAMILIES
from rollout.model.source import SHIPPED, UNTRAINED, Source, find_source

hf.logging.disable_progress_bar()


def check_model(name: str) -> Source:
    """Reads the model's configuration, not its weights."""
    source = find_source(name)
    try:
        model_type = hf.AutoConfig.from_pretrained(source.base).model_type
    except (OSError, ValueError) as error:
        raise _unloadable(name, error) from error
    if model_type not in FAMILIES:
        raise InputError(f'model.name: {name} is of type "{model_type}". Use one of type {", ".join(FAMILIES)}.')
    return source


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("model.device: torch sees no CUDA GPU. Check the driver, or set model.device=cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def load_model(name: str, device: torch.device, dtype: torch.dtype) -> tuple[Any, Any, Source]:
    source = check_model(name)
    try:
        model = hf.AutoModelForImageTextToText.from_pretrained(source.base, dtype=dtype, use_safetensors=True)
        processor = hf.AutoProcessor.from_pretrained(source.processor)
    except (OSError, ValueError, SafetensorError) as error:
        raise _unloadable(name, error) from error
    return model.to(device), processor, source


def _unloadable(name: str, error: Exception) -> InputError:
    tried = "" if os.path.isdir(name) else "there is no such folder, and as a Hugging Face name it gave: "
    return InputError(
        f"model.name: cannot load {name}: {tried}{str(error).splitlines()[0]} "
        f"Name a Hugging Face model, a folder, a run, a recipe, or one of {', '.join([*SHIPPED, *UNTRAINED])}."
    )
