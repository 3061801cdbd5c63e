"""Screenshots travel and rest as PNG. One that arrived so is never encoded again."""

from io import BytesIO

from PIL import Image, PngImagePlugin

from rollout.errors import DeviceFault

MAX_PIXELS = 8192 * 8192


class _Received(PngImagePlugin.PngImageFile):
    """Decodes when its pixels are first used. A copy or a crop is a plain image."""

    def __init__(self, data: bytes) -> None:
        super().__init__(BytesIO(data))
        self.data = data

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _Received, (self.data,)


def open_png(data: bytes) -> Image.Image:
    """Checks every chunk's checksum, so a cut or damaged screenshot is a fault and not a black screen."""
    try:
        _Received(data).verify()
        image = _Received(data)
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise DeviceFault(f"the screenshot is corrupt ({len(data)} bytes): {error}") from error
    if image.width * image.height > MAX_PIXELS:
        raise DeviceFault(f"the screenshot is {image.width}x{image.height}, past the limit of {MAX_PIXELS} pixels")
    return image


def encode_png(image: Image.Image) -> bytes:
    if isinstance(image, _Received):
        return image.data
    buffer = BytesIO()
    image.convert("RGB").save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
