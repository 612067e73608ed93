"""The one training loop. It knows no particular method or loss."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from tal_study.core.accelerate import AcceleratedStep, Acceleration
from tal_study.core.augment import Pipeline
from tal_study.core.method import Method, Phase
from tal_study.core.step import Step
from tal_study.data.stream import Task
from tal_study.errors import Diverged
from tal_study.files import digest
from tal_study.settings.config import RunConfig


@dataclass(frozen=True)
class Epoch:
    task: int  # from 1
    phase: str
    epoch: int  # from 1
    lr: float
    losses: dict[str, float]
    seconds: float


def derive_seed(*parts: object) -> int:
    """Each task and phase has a seed of its own, so a resumed run needs no stored random state."""
    return int(digest(parts, 15), 16)


def learning_rate(config: RunConfig, task: Task, phase: Phase, epoch: int) -> float:
    """The rate in `epoch`, counted from 0."""
    if phase.cosine:
        return config.lr * (1 + math.cos(math.pi * epoch / config.epochs)) / 2
    steps = config.lr_steps if task.index else config.first_lr_steps
    return config.lr * 0.1 ** sum(epoch >= max(1, round(step * config.epochs)) for step in steps)


@dataclass
class Trainer:
    method: Method
    config: RunConfig
    pipeline: Pipeline
    acceleration: Acceleration

    def fit(self, task: Task, phase: Phase, images: Tensor, labels: Tensor) -> Iterator[Epoch]:
        config, count = self.config, len(images)
        weight_decay = phase.weight_decay
        if weight_decay is None:
            weight_decay = config.weight_decay if task.index else config.first_weight_decay
        step = Step(self.method, phase, self.pipeline, images, labels, config, weight_decay)
        accelerated = AcceleratedStep(step, self.acceleration)
        generator = torch.Generator().manual_seed(derive_seed(config.seed, task.index, phase.name))
        for epoch in range(config.epochs):
            started = time.perf_counter()
            lr = learning_rate(config, task, phase, epoch)
            step.lr.fill_(lr)
            step.totals.zero_()
            order = torch.randperm(count, generator=generator).to(images.device)
            draws = torch.rand(count, phase.views, sum(self.pipeline.widths), generator=generator).to(images.device)
            for batch in zip(order.split(config.batch_size), draws.split(config.batch_size), strict=True):
                accelerated(*batch)
            means = (step.totals / count).tolist()  # the epoch's one read from the device
            if not all(map(math.isfinite, means)):
                raise Diverged(task.index + 1, epoch + 1)
            losses = dict(zip(step.names, means, strict=True))
            yield Epoch(task.index + 1, phase.name, epoch + 1, lr, losses, time.perf_counter() - started)
