"""One image, in any format and mode, to a square of RGB bytes."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tal_study.data.listing import Content


def source_bytes(content: Content) -> bytes:
    if isinstance(content, np.ndarray):
        return content.tobytes()
    return content.read_bytes() if isinstance(content, Path) else content


def decode(content: Content, side: int, own_photo: bool) -> tuple[np.ndarray, bytes]:
    """The image with its short side resized to `side` and its centre kept, and a hash of its source.

    An `own_photo` is turned upright and decoded at reduced size. Benchmark images are not, as in torchvision.
    """
    source = source_bytes(content)
    image: Image.Image
    if isinstance(content, np.ndarray):
        image = Image.fromarray(content)
    else:
        image = Image.open(io.BytesIO(source))
        if own_photo:
            image.draft("RGB", (2 * side, 2 * side))
        image.load()
        if own_photo:
            with suppress(Exception):  # a broken EXIF block raises almost anything, and the pixels are fine
                ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # convert() would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(_central_square(image.convert("RGB"), side)), hashlib.sha256(source).digest()


def _central_square(image: Image.Image, side: int) -> Image.Image:
    """What torchvision's Resize and CenterCrop give, without resizing the part that is cut off."""
    if image.size == (side, side):
        return image
    near, far = [], []
    for length in image.size:
        resized = int(side * length / min(image.size))
        start = round((resized - side) / 2)
        near.append(start * length / resized)
        far.append((start + side) * length / resized)
    return image.resize((side, side), Image.Resampling.BILINEAR, box=(near[0], near[1], far[0], far[1]))
