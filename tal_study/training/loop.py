"""The one training loop. It knows no particular method or loss."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tal_study.data.stream import Task
from tal_study.methods.method import Method, Phase
from tal_study.settings.config import RunConfig
from tal_study.training.accelerate import AcceleratedStep, Acceleration
from tal_study.training.augment import Pipeline
from tal_study.training.events import Epoch
from tal_study.training.python_state import GENERATORS, PythonState, undeclared_plugins
from tal_study.training.state import module_state, random_state, restore_module, restore_random
from tal_study.training.step import Step
from tal_study.training.taped_step import TapedStep, suits_tape
from tal_study.util.errors import Diverged
from tal_study.util.files import digest
from tal_study.util.wording import joined


def derive_seed(*parts: object) -> int:
    """Each task and phase has a seed of its own, so a checkpoint between tasks needs no random state."""
    return int(digest(parts, 15), 16)


def learning_rate(config: RunConfig, task: Task, phase: Phase, epoch: int) -> float:
    """The rate in `epoch`, counted from 0."""
    lr, epochs = (phase.lr or config.lr) * phase.lr_factor, phase.epochs or config.epochs
    schedule = "cosine" if phase.cosine else config.schedule if phase.lr_steps is None else "steps"
    if schedule == "constant":
        return lr
    if schedule == "cosine":
        return lr * (1 + math.cos(math.pi * epoch / epochs)) / 2
    steps = phase.lr_steps
    if steps is None:
        steps = config.lr_steps if task.index else config.first_lr_steps
    return lr * 0.1 ** sum(epoch >= max(1, round(step * epochs)) for step in steps)


@dataclass
class Trainer:
    method: Method
    config: RunConfig
    pipeline: Pipeline
    acceleration: Acceleration

    def fit(self, task: Task, phase: Phase, images: Tensor, labels: Tensor) -> "PhaseRun":
        weight_decay = phase.weight_decay
        if weight_decay is None:
            weight_decay = self.config.weight_decay if task.index else self.config.first_weight_decay
        step = Step(self.method, phase, self.pipeline, images, labels, self.config, weight_decay)
        return PhaseRun(task, step, self.acceleration)


class PhaseRun:
    """The epochs of one phase. After each, `state_dict` holds all that the rest of them depend on."""

    def __init__(self, task: Task, step: Step, acceleration: Acceleration) -> None:
        self.task, self.step, self.acceleration = task, step, acceleration
        self.device = step.images.device
        self.generator = torch.Generator().manual_seed(derive_seed(step.config.seed, task.index, step.phase.name))
        self.finished_epochs = 0
        self._at_start = PythonState(step) if undeclared_plugins(step.method) else None

    def __iter__(self) -> Iterator[Epoch]:
        task, step, generator = self.task, self.step, self.generator
        config, phase, count = step.config, step.phase, len(step.images)
        epochs = phase.epochs or config.epochs
        is_taped = suits_tape(step, epochs * math.ceil(count / config.batch_size))
        accelerated = TapedStep(step) if is_taped else AcceleratedStep(step, self.acceleration)
        for epoch in range(self.finished_epochs, epochs):
            started = time.perf_counter()
            lr = learning_rate(config, task, phase, epoch)
            step.optimiser.lr.fill_(lr)
            step.totals.zero_()
            order = torch.randperm(count, generator=generator).to(self.device)
            draws = torch.rand(count, phase.views, sum(step.pipeline.widths), generator=generator).to(self.device)
            for batch in zip(order.split(config.batch_size), draws.split(config.batch_size), strict=True):
                accelerated(*batch)
            means = (step.totals / count).tolist()  # the epoch's one read from the device
            if not all(map(math.isfinite, means)):
                raise Diverged(task.index + 1, epoch + 1)
            self.finished_epochs += 1
            losses = dict(zip(step.names, means, strict=True))
            yield Epoch(task.index + 1, phase.name, epoch + 1, lr, losses, time.perf_counter() - started, time.time())
        step.release()

    def state_dict(self) -> dict[str, Any]:
        modules, unsaved = module_state(self.step.method), None
        if self._at_start:
            saved = {joined("method", path, name, by=".") for path, own in modules.items() for name in own}
            unsaved = self._at_start.first_change(PythonState(self.step), apart_from={*saved, *GENERATORS})
        return {
            "finished_epochs": self.finished_epochs,
            "method": modules,
            "unsaved": unsaved,  # a plug-in's list, closure or global, without which the phase cannot go on
            "optimiser": [tensor.to("cpu", copy=True) for tensor in self.step.optimiser.state()],
            "batches": self.generator.get_state(),
            "random": random_state(self.device),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.finished_epochs = state["finished_epochs"]
        restore_module(self.step.method, state["method"], self.device)
        for tensor, saved in zip(self.step.optimiser.state(), state["optimiser"], strict=True):
            tensor.copy_(saved)
        self.generator.set_state(state["batches"])
        restore_random(state["random"], self.device)
