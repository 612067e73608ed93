"""A trained method as a plain classifier, with its preprocessing and class names."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn

from tal_study.data.decode import decode
from tal_study.data.depth import Range
from tal_study.methods.method import Method
from tal_study.networks.execution import executing
from tal_study.networks.frozen import Frozen
from tal_study.settings.config import RunConfig
from tal_study.training.augment import Pipeline
from tal_study.training.memory import nearest_mean_scores

Picture = Path | str | bytes | Image.Image | np.ndarray


def _content(picture: Picture, own_photo: bool) -> Path | bytes:
    """Pixels in memory become a lossless file, so that they are treated as the training images were."""
    if isinstance(picture, Path | str | bytes):
        return picture if isinstance(picture, bytes) else Path(picture)
    image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    image, file = ImageOps.exif_transpose(image) if own_photo else image, io.BytesIO()
    image.save(file, "PNG" if image.mode in ("1", "L", "P", "RGB") else "TIFF", compress_level=0)
    return file.getvalue()


class Model(nn.Module):
    """From a batch of `preprocess`ed images to a score for each of `classes`. The highest is the prediction."""

    means: Tensor | None

    def __init__(
        self, method: Method, config: RunConfig, classes: list[str], ranges: Mapping[str, Range], means: Tensor | None
    ) -> None:
        super().__init__()
        self.method, self.config, self.classes, self._ranges = method, config, classes, ranges
        self._pipeline = [Pipeline(config)]  # in a list, so that it stays on the CPU with the images
        self.register_buffer("means", means)
        # Frozen copies are not modules of the method, but they must move with it.
        held = (item for value in vars(method).values() for item in (value if isinstance(value, list) else [value]))
        self.frozen = nn.ModuleList(item.module for item in held if isinstance(item, Frozen))

    def forward(self, images: Tensor) -> Tensor:
        with executing(self.config.precision):
            logits, features = self.method(images)
        return logits if self.means is None else nearest_mean_scores(features, self.means)

    def preprocess(self, picture: Picture) -> Tensor:
        """A file, its bytes, a Pillow image or an array, as the (3, side, side) tensor that the trial would score."""
        config = self.config
        own_photo = config.data_name == "images"
        content = _content(picture, own_photo)
        pixels = decode(content, config.stored_size, own_photo, self._ranges, config.stored_interpolation).pixels
        return self._pipeline[0](torch.tensor(pixels)[None])[0]

    @torch.no_grad()
    def predict(self, pictures: Sequence[Picture]) -> list[str]:
        """The class names of one batch."""
        return self.names(list(map(self.preprocess, pictures)))

    @torch.no_grad()
    def names(self, images: list[Tensor]) -> list[str]:
        if not images:
            return []
        batch = torch.stack(images).to(next(self.parameters()).device, memory_format=torch.channels_last)
        # `topk` settles ties as the trial's scoring does, and `argmax` may not.
        best = self(batch).topk(min(5, len(self.classes))).indices[:, 0]
        return [self.classes[label] for label in best.tolist()]
