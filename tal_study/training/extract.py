"""Run a frozen backbone over a stream's images once, for every trial that will need their features."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial

import numpy as np
import torch

from tal_study.data.features import View, best_view, ensure_view
from tal_study.data.stream import TaskStream
from tal_study.networks.backbone import Backbone
from tal_study.networks.execution import executing
from tal_study.settings.config import RunConfig
from tal_study.training.augment import Pipeline
from tal_study.util import machine
from tal_study.util.errors import InputError
from tal_study.util.files import digest
from tal_study.util.progress import Progress

_FEATURES_VERSION = 1
_PIXELS_PER_BATCH = {"cpu": 32 * 128**2, "cuda": 128 * 224**2}


def batch_size_for(config: RunConfig, device: torch.device) -> int:
    """For passes without gradients: enough to keep the device busy, in little memory."""
    return max(1, min(256, _PIXELS_PER_BATCH[device.type] // (config.input_size or config.image_size) ** 2))


class Extraction:
    """`weights` is the hash of those that `make_backbone` loads."""

    def __init__(
        self, config: RunConfig, stream: TaskStream, weights: str, make_backbone: Callable[[], Backbone]
    ) -> None:
        self.config, self.dataset, self.make_backbone = config, stream.dataset, make_backbone
        self._stream = stream
        self._views: list[View] = []
        looks = [
            config.stored_size,
            config.image_size,
            config.input_size,
            config.interpolation,
            config.mean,
            config.std,
        ]
        self.recipes = {
            flipped: digest([_FEATURES_VERSION, weights, looks, config.precision, flipped])
            for flipped in ((False, True) if "flip" in config.augment else (False,))
        }

    @cached_property
    def rows(self) -> np.ndarray:
        return np.sort(np.concatenate([*self._stream.train_rows, *self._stream.scored_rows]))

    def lacking(self) -> int:
        """How many passes of an image through the network are still to be made."""
        return sum(len(best_view(self.dataset, recipe, self.rows)[1]) for recipe in self.recipes.values())

    def views(self, device: torch.device | None = None) -> list[View]:
        """The plain view, and then any flipped one. What the cache lacks is computed, on a GPU here if one may be."""
        if not self._views:
            compute = partial(
                self._compute, cache(self.make_backbone), device, Progress("Extracting features", self.lacking())
            )
            self._views = [
                ensure_view(self.dataset, recipe, self.rows, partial(compute, flipped))
                for flipped, recipe in self.recipes.items()
            ]
            del compute
            torch.cuda.empty_cache()  # the trials need the card
        return self._views

    def _compute(
        self,
        loaded: Callable[[], Backbone],
        device: torch.device | None,
        progress: Progress,
        flipped: bool,
        rows: np.ndarray,
    ) -> Iterator[np.ndarray]:
        machine.keep_freed_memory()
        device = device or torch.device("cuda" if self.config.device != "cpu" and torch.cuda.is_available() else "cpu")
        backbone, pipeline = loaded().to(device).eval(), Pipeline(self.config).to(device)
        size = batch_size_for(self.config, device)
        for start in range(0, len(rows), size):
            images = torch.from_numpy(self.dataset.read(rows[start : start + size])).to(device)
            with torch.no_grad(), executing(self.config.precision):
                features = backbone(pipeline.view(images, flipped)).cpu()
            if not features.isfinite().all():
                raise InputError("timm.model: its features are not finite. Check its weights, and normalise.std")
            progress.advance(len(features))
            yield features.numpy()
