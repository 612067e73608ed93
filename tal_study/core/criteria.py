"""The losses that can fill a method's classification slot."""

from dataclasses import dataclass, fields
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from tal_study.core.component import Component
from tal_study.core.tal import TemporalAdjustedLoss
from tal_study.core.tal_math import Update
from tal_study.data.stream import Task
from tal_study.settings.fields import setting


class Criterion(Component):
    """Called once per step with the main head's logits. It must not read a tensor's value on the host."""

    def begin_task(self, task: Task) -> None:
        """Prepare for logits that are `task.total` wide."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(logits, labels)")

    def per_class(self) -> dict[str, Tensor]:
        """Vectors with one entry per class, to record as training goes on."""
        return {}


class CE(Criterion):
    """Cross-entropy."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)


class Balanced(Criterion):
    """Balanced softmax: TAL's steady weights at r = 1, without its temporal part."""

    log_frequency: Tensor

    def begin_task(self, task: Task) -> None:
        counts = torch.tensor(task.counts, dtype=torch.float32)
        self.register_buffer("log_frequency", (counts / counts.sum()).log(), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits + self.log_frequency, labels)


class TAL(Criterion):
    """The Temporal-Adjusted Loss."""

    # A variant names its own, which gets the fields that the variant adds to `Options` as keywords.
    loss_class: ClassVar[type[TemporalAdjustedLoss]] = TemporalAdjustedLoss

    @dataclass(frozen=True)
    class Options:
        lam: float = setting(0.995, "lambda", above=0, below=1)
        r: float = setting(1.0, above=0, most=10)
        update: Update = "paper"

    lowest_q: Tensor

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        inherited = {field.name for field in fields(TAL.Options)}
        added = {name: value for name, value in vars(self.options).items() if name not in inherited}
        self.loss = self.loss_class(1, self.options.lam, self.options.r, self.options.update, **added)
        self.loss.process_group = None  # a trial is one process, even inside a caller's distributed job

    def begin_task(self, task: Task) -> None:
        self.loss.grow(task.total)
        self.register_buffer("lowest_q", self.loss.q.clamp(min=0), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        value = self.loss(logits, labels)
        # An oscillation below zero would hide between the once-an-epoch records.
        self.lowest_q.clamp_(max=self.loss.q)
        return value

    def per_class(self) -> dict[str, Tensor]:
        return {"q": self.loss.q, "weight": self.loss.log_weights().exp(), "lowest_q": self.lowest_q}
