"""Screenshots travel and rest as PNG. One that arrived so is never encoded again."""

from io import BytesIO

from PIL import Image, PngImagePlugin

from rollout.errors import DeviceFault

MAX_PIXELS = 8192 * 8192
MAX_BYTES = 64 * 2**20
MAX_ASPECT = 200  # Qwen's processors refuse more


class _Received(PngImagePlugin.PngImageFile):
    """Decodes when its pixels are first used. A copy or a crop is a plain image."""

    def __init__(self, data: bytes) -> None:
        super().__init__(BytesIO(data))
        self.data = data

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _Received, (self.data,)


def open_png(data: bytes) -> Image.Image:
    """Checks every chunk's checksum, so a cut or damaged screenshot is a fault and not a black screen."""
    if len(data) > MAX_BYTES:
        raise DeviceFault(f"the screenshot is past the limit of {MAX_BYTES // 2**20} MB")
    try:
        image = _Received(data)
        check_size(image)
        _Received(data).verify()
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise DeviceFault(f"the screenshot is corrupt ({len(data)} bytes): {error}") from error
    return image


def check_size(image: Image.Image) -> None:
    """Needs no pixels, so it comes before decoding."""
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise DeviceFault(f"the screenshot is {width}x{height}, past the limit of {MAX_PIXELS:,} pixels")
    if not 0 < max(width, height) <= MAX_ASPECT * min(width, height):
        raise DeviceFault(f"the screenshot is {width}x{height}, past the limit of {MAX_ASPECT} to 1 for its sides")


def encode_png(image: Image.Image) -> bytes:
    if isinstance(image, _Received):
        return image.data
    buffer = BytesIO()
    image.convert("RGB").save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
