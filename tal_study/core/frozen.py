"""Frozen copies of networks, and tables of their outputs for recipes that show them the same images again and again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from tal_study.core.augment import Flip, Pipeline
from tal_study.core.execution import ROUNDING, executing
from tal_study.settings.config import RunConfig

_serving: ContextVar["FrozenOutputs | None"] = ContextVar("serving", default=None)


class Frozen:
    """A snapshot of a module in eval mode, with BatchNorm folded into its convolutions.

    It is not a module, so it is never trained, counted or checkpointed: take it at the start of the task that
    needs it. Gradients still pass through it to an input that wants them.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = deepcopy(module).eval()
        for parent in list(self.module.modules()):
            if type(parent) is nn.Sequential:
                for index, (conv, norm) in enumerate(pairwise(list(parent))):
                    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                        parent[index], parent[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
        self.module.requires_grad_(False).to(memory_format=torch.channels_last)

    def __call__(self, inputs: Tensor) -> Any:
        outputs = _serving.get()
        return self.module(inputs) if outputs is None else outputs.of(self.module, inputs)


class FrozenOutputs:
    """With no augmentation but the flip, an image has at most two looks. A frozen network sees each once per phase."""

    def __init__(self, pipeline: Pipeline, images: Tensor, config: RunConfig) -> None:
        self.pipeline, self.images, self.config = pipeline, images, config
        self.flips = "flip" in config.augment
        self.pays = config.augment in ((), ("flip",)) and config.epochs > 1 + self.flips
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
        token = _serving.set(self)
        try:
            yield
        finally:
            _serving.reset(token)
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
                rows += [module(self.pipeline(chunk).flip(3)) for chunk in chunks]
        return torch.cat(rows)
