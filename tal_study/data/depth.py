"""Pixels of more than 8 bits, and the range of their values that becomes black to white."""

import io
import math
import re
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageFile

Range = tuple[float, float]
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")


def deep_values(image: Image.Image, source: bytes) -> np.ndarray | None:
    """The values of an image that has not been loaded yet, or None if they fit in a byte."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    if image.format not in ("PNG", "TIFF") or not _DEEP_COLOUR.fullmatch(_raw_mode(image)):
        return None
    values = np.asarray(image)[..., :3].astype(np.uint16) << 8
    if values.max() >= 2**14:  # such an image fills 16 bits, so its low bytes would be dropped anyway
        return values
    # Pillow keeps only the high byte of a colour. Told the opposite byte order, it yields the low one.
    again = Image.open(io.BytesIO(source))
    mode = _raw_mode(again)
    swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
    again.tile = [t._replace(args=(swapped, *t.args[1:]) if isinstance(t.args, tuple) else swapped) for t in again.tile]
    return values | np.asarray(again)[..., :3]


def _raw_mode(image: Image.Image) -> str:
    arguments = image.tile[0].args if isinstance(image, ImageFile.ImageFile) and image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def extremes(values: np.ndarray) -> Range:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def range_around(images: Iterable[Range]) -> Range:
    """One range for images with these extremes, so that a dark image stays darker than a bright one.

    It ends at a power of four, as the usual ones do: 1, and 8, 10, 12, 14 or 16 bits.
    """
    lows, highs = zip(*images, strict=True)
    low, high = min(lows), max(highs)
    black, white = -_power_of_four(-low), _power_of_four(high)
    if 0 < high - low < (white - black) / 8:  # a narrow band, as of temperatures
        return low, high
    return (black, white) if white > black else (0.0, 1.0)


def _power_of_four(least: float) -> float:
    return 4.0 ** math.ceil(math.log2(least) / 2) if least > 0 else 0


def to_bytes(values: np.ndarray, shown: Range) -> np.ndarray:
    black, white = shown
    if values.dtype.kind == "u" and shown == (0, 2**16):
        return (values >> 8).astype(np.uint8)
    scaled = (values.astype(np.float32) - black) * (256 / (white - black))
    return np.fmin(np.fmax(scaled, 0), 255).astype(np.uint8)  # unlike clip, these turn NaN black
