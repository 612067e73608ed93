"""EEIL: End-to-End Incremental Learning (Castro et al., 2018), without its gradient noise and augmentation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tal_study.data.stream import Task
from tal_study.losses.distillation import distillation
from tal_study.methods.corrected import Corrected
from tal_study.methods.method import Losses, Phase, TaskImages
from tal_study.settings.fields import setting


class EEIL(Corrected):
    """Replay with distillation task by task; then the network is fine-tuned on balanced images."""

    @dataclass(frozen=True)
    class Options:
        epochs: int = setting(30, least=1, most=100_000)
        lr_factor: float = setting(0.1, above=0)
        hold_statistics: bool = False

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.blocks: list[slice] = []  # each task's logits

    def grow(self, task: Task) -> None:
        super().grow(task)
        self.blocks.append(slice(task.known, task.total))

    def taught_loss(self, logits: Tensor, labels: Tensor, taught: Tensor) -> Losses:
        """One distillation term for each task that the teacher knows."""
        blocks = [block for block in self.blocks if block.stop <= taught.shape[1]]
        terms = [distillation(logits[:, block], taught[:, block]) for block in blocks]
        return {"main": self.criterion(logits, labels), "distill": torch.stack(terms).sum()}

    def correct(self, task: Task) -> Iterator[Phase]:
        def balanced(images: TaskImages) -> Tensor:
            count = max(task.counts[: task.known])
            new = [images.herded(label, count) for label in range(task.known, task.total)]
            return torch.cat([(images.labels < task.known).nonzero()[:, 0], *new])

        def loss(images: Tensor, labels: Tensor) -> Losses:
            return self.taught_loss(self(images)[0], labels, self.uncorrected(images))

        yield Phase(
            "balance",
            loss,
            [self.backbone, self.head],
            images=balanced,
            holds_statistics=self.options.hold_statistics,
            epochs=self.options.epochs,
            lr_factor=self.options.lr_factor,
            lr_steps=(1 / 3, 2 / 3),
        )
