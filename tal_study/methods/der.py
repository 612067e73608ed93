"""DER: Dynamically Expandable Representation (Yan et al., 2021), without masking or pruning."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.data.stream import Task
from tal_study.methods.method import Losses, Method, Phase
from tal_study.networks.execution import run_together
from tal_study.networks.frozen import Frozen
from tal_study.networks.heads import align_weights, grow_head, linear
from tal_study.settings.fields import setting


class DER(Method):
    """One more backbone per task; the earlier ones are frozen and the head reads them all."""

    @dataclass(frozen=True)
    class Options:
        aux_weight: float = setting(1.0, least=0)
        weight_align: bool = True

    adds_backbones = True
    head: nn.Linear

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        first = self.make_backbone()
        self.width = first.width
        self.branches = nn.ModuleList([first])
        self.aux_head: nn.Linear | None = None
        self.frozen: list[Frozen] = []

    def phases(self, task: Task) -> Iterator[Phase]:
        self.task = task
        self.grow(task)
        yield self.phase()
        if self.options.weight_align:
            align_weights(self.head, task.known)

    def grow(self, task: Task) -> None:
        if task.index:
            self.frozen = [Frozen(branch) for branch in self.branches]
            self.branches.append(self.next_branch())
        self.head = grow_head(self.head if task.index else None, self.width * len(self.branches), task.total)
        if task.index and self.options.aux_weight:
            self.aux_head = linear(self.width, task.new + 1)

    def next_branch(self) -> nn.Module:
        return deepcopy(self.branches[-1])

    def phase(self) -> Phase:
        return Phase("train", self.loss, [self.branches[-1], self.head, *filter(None, [self.aux_head])])

    def branch_input(self, images: Tensor) -> Tensor:
        return images

    def features(self, images: Tensor) -> Tensor:
        shared = self.branch_input(images)
        return torch.cat([*run_together(self.frozen, shared), self.branches[-1](shared)], dim=1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(images)
        return self.head(features), features

    def loss(self, images: Tensor, labels: Tensor) -> Losses:
        logits, features = self(images)
        return self.classify(logits, features, labels)

    def classify(self, logits: Tensor, features: Tensor, labels: Tensor) -> Losses:
        terms = {"main": self.criterion(logits, labels)}
        if self.aux_head is not None:
            # The newest branch alone must tell each new class from "any old class", label 0.
            aux_labels = (labels - self.task.known + 1).clamp(min=0)
            aux_logits = self.aux_head(features[:, -self.width :])
            terms["aux"] = self.options.aux_weight * F.cross_entropy(aux_logits, aux_labels)
        return terms
