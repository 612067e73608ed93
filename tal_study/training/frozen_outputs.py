"""Tables of frozen networks' outputs, for recipes that show them the same images again and again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tal_study.networks.execution import ROUNDING, executing
from tal_study.networks.frozen import look_up
from tal_study.settings.config import RunConfig
from tal_study.training.augment import Flip, Pipeline


class FrozenOutputs:
    """With no augmentation but the flip, an image has at most two looks. A frozen network sees each once per phase."""

    def __init__(self, pipeline: Pipeline, images: Tensor, config: RunConfig) -> None:
        self.pipeline, self.images, self.config = pipeline, images, config
        self.flips = "flip" in config.augment
        self.pays = config.has_fixed_views and config.epochs > 1 + self.flips
        self.tables: dict[nn.Module, Tensor] = {}
        # Only the first step fills tables: a later one may be captured, or take a new snapshot every time.
        self.is_filling = True

    @contextmanager
    def serving(self, batch: Tensor, rows: Tensor, draws: Tensor) -> Iterator[None]:
        """`batch` is what the pipeline made of the images at `rows`, with `draws`."""
        if not self.pays:
            yield
            return
        self.batch, self.batch_version = batch, batch._version
        self.entries = rows + len(self.images) * Flip.applies(draws[:, 0]) if self.flips else rows
        token = look_up.set(self.of)
        try:
            yield
        finally:
            look_up.reset(token)
        self.is_filling = False

    def of(self, module: nn.Module, inputs: Tensor) -> Any:
        is_the_batch = inputs is self.batch and inputs._version == self.batch_version and not inputs.requires_grad
        if is_the_batch and module in self.tables:
            return self.tables[module].index_select(0, self.entries)
        outputs = module(inputs)
        # Features and logits are small. Whole maps would outgrow the images.
        if is_the_batch and self.is_filling and isinstance(outputs, Tensor) and outputs.shape[:-1] == inputs.shape[:1]:
            table = self._tabulate(module)
            if self._agrees(table[self.entries], outputs):
                self.tables[module] = table
                return table[self.entries]  # so that a resumed phase's first step rounds as any other
        return outputs

    def _agrees(self, looked_up: Tensor, computed: Tensor) -> bool:
        """Not so for a user's network that is random, or that uses the statistics of its batch."""
        gap, size = (looked_up.float() - computed.float()).norm(), computed.float().norm()
        return bool(gap <= ROUNDING[self.config.precision] * size)

    def _tabulate(self, module: nn.Module) -> Tensor:
        """A row for each image, and then one for each flipped image."""
        chunks = self.images.split(self.config.batch_size)
        with executing(self.config.precision):
            rows = [module(self.pipeline(chunk)) for chunk in chunks]
            if self.flips:
                rows += [module(self.pipeline.view(chunk, flipped=True)) for chunk in chunks]
        return torch.cat(rows)
