"""One image, in any format and mode, to a square of RGB bytes."""

import hashlib
import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from tal_study.data.depth import Range, deep_values, extremes, range_around, to_bytes
from tal_study.data.listing import Content

_GROUND = (128, 128, 128)  # shows both black and white ink


class Depth(NamedTuple):
    kind: str  # "integer" or "float"
    extremes: Range
    shown: Range


class Decoded(NamedTuple):
    pixels: np.ndarray  # (side, side, 3) bytes
    identity: bytes  # a hash of the source, and of any treatment that a plain conversion would not give it
    depth: Depth | None  # for more than 8 bits a channel


def decode(
    content: Content,
    side: int,
    own_photo: bool,
    ranges: Mapping[str, Range] | None = None,
    interpolation: str = "bilinear",
) -> Decoded:
    """The image with its short side resized to `side` and its centre kept.

    An `own_photo` is turned upright, laid on grey and decoded at reduced size. Benchmark images are not, as in
    torchvision. `ranges` are those of the image's `Dataset`; without them, deep pixels get a range of their own.
    """
    if isinstance(content, np.ndarray):
        square = _central_square(Image.fromarray(content).convert("RGB"), side, interpolation)
        return Decoded(np.asarray(square), hashlib.sha256(content.tobytes()).digest(), None)
    source = content.read_bytes() if isinstance(content, Path) else content
    identity, depth = hashlib.sha256(source), None
    image: Image.Image = Image.open(io.BytesIO(source))
    if own_photo:
        image.draft("RGB", (2 * side, 2 * side))
    if (values := deep_values(image, source)) is not None:
        kind, found = "float" if image.mode == "F" else "integer", extremes(values)
        depth = Depth(kind, found, (ranges or {}).get(kind) or range_around([found]))
        if depth.shown != (0, 256 if image.mode in ("I", "F") else 2**16):
            identity.update(np.array(depth.shown, "<f8").tobytes())
        image = _with_pixels(image, to_bytes(values, depth.shown))
    image.load()
    if own_photo:
        with suppress(Exception):  # a broken EXIF block raises almost anything, and the pixels are fine
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data and (flat := _on_ground(image)):
            identity.update(bytes(_GROUND))
            image = flat
    image = image if image.mode == "RGB" else image.convert("RGB")
    return Decoded(np.asarray(_central_square(image, side, interpolation)), identity.digest(), depth)


def _with_pixels(image: Image.Image, pixels: np.ndarray) -> Image.Image:
    replaced = Image.fromarray(pixels)
    if image.mode == "RGBA":
        replaced.putalpha(image.getchannel("A"))
    replaced.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return replaced


def _on_ground(image: Image.Image) -> Image.Image | None:
    """None if the alpha channel is the same all over, and so draws nothing."""
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    least, most = image.getchannel("A").getextrema()
    if least == most:
        return None
    flat = Image.new("RGB", image.size, _GROUND)
    flat.paste(image, mask=image)
    return flat


def _central_square(image: Image.Image, side: int, interpolation: str) -> Image.Image:
    """What torchvision's Resize and CenterCrop give, without resizing the part that is cut off."""
    if image.size == (side, side):
        return image
    near, far = [], []
    for length in image.size:
        resized = int(side * length / min(image.size))
        start = round((resized - side) / 2)
        near.append(start * length / resized)
        far.append((start + side) * length / resized)
    return image.resize((side, side), Image.Resampling[interpolation.upper()], box=(near[0], near[1], far[0], far[1]))
