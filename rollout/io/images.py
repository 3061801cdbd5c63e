"""A screenshot, in the forms that other programs hold one."""

import os
from io import BytesIO
from typing import Any

from PIL import Image


def as_image(given: Any) -> Image.Image:
    """From a PIL image, an array of bytes, a file's path or its content. Raises ValueError."""
    if isinstance(given, Image.Image):
        return given.convert("RGB")
    if isinstance(given, bytes | str | os.PathLike):
        try:
            with Image.open(BytesIO(given) if isinstance(given, bytes) else os.fspath(given)) as stored:
                return stored.convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"the screenshot is no image file: {error}. Give a PNG or a JPEG") from error
    shape, dtype = tuple(getattr(given, "shape", ())), str(getattr(given, "dtype", type(given).__name__))
    if dtype != "uint8" or len(shape) < 2 or shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"the screenshot is {dtype} of shape {shape}. Give uint8 of shape (height, width, 3)")
    return Image.fromarray(given[:, :, 0] if shape[2:] == (1,) else given).convert("RGB")
