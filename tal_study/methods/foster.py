"""FOSTER (Wang et al., 2022)."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tal_study.data.stream import Task
from tal_study.losses.distillation import TEMPERATURE, distillation
from tal_study.methods.method import Losses, Phase, SingleNetwork
from tal_study.networks.execution import run_together
from tal_study.networks.frozen import Frozen
from tal_study.networks.heads import align_weights, grow_head, linear
from tal_study.settings.fields import setting


def class_weights(counts: tuple[int, ...], beta: float) -> Tensor:
    """ω: the inverse of each class's effective number of images, with mean 1."""
    weights = (1 - beta) / (1 - beta ** torch.tensor(counts, dtype=torch.float64))
    return (weights / weights.mean()).float()


class FOSTER(SingleNetwork):
    """Boosts the network with a second backbone, then compresses the pair into one.

    `backbone` and `head` are the single network that goes from task to task: the student. What is scored and
    herded with, from task 2 on, is the boosted pair.
    """

    @dataclass(frozen=True)
    class Options:
        beta1: float = setting(0.96, least=0, below=1)
        beta2: float = setting(0.97, least=0, below=1)
        kd_weight: float = setting(1.0, least=0)
        logit_align: bool = True
        weight_align: bool = False
        weight_decay: float = setting(5e-4, least=0)
        compress_weight_decay: float = setting(0.0, least=0)

    adds_backbones = True
    unused_settings = ("schedule", "lr_steps", "weight_decay", "first_task.lr_steps", "first_task.weight_decay")
    logit_scale: Tensor
    target_weights: Tensor

    def phases(self, task: Task) -> Iterator[Phase]:
        self.task, options = task, self.options
        if task.index == 0:
            self.grow(task)
            student = [self.backbone, self.head]
            yield Phase("train", self.classify, student, cosine=True, weight_decay=options.weight_decay)
            return

        self.start_boosting(task)
        boosted = [self.branch, self.boosted_head, self.branch_head]
        yield Phase("boost", self.boost_loss, boosted, cosine=True, weight_decay=options.weight_decay)
        if options.weight_align:
            align_weights(self.boosted_head, task.known)

        self.frozen_branch = Frozen(self.branch)
        self.grow(task)
        student = [self.backbone, self.head]
        yield Phase("compress", self.compress_loss, student, cosine=True, weight_decay=options.compress_weight_decay)
        if options.weight_align:
            align_weights(self.head, task.known)

    def start_boosting(self, task: Task) -> None:
        # Compression will move the student, so the boosted pair keeps its own copy of the old backbone.
        self.old_backbone = deepcopy(self.backbone)
        self.frozen_old = Frozen(self.backbone)
        self.branch = deepcopy(self.backbone)
        self.boosted_head = grow_head(self.head, 2 * self.backbone.width, task.total)
        self.branch_head = linear(self.backbone.width, task.total)
        beta1 = self.options.beta1 if self.options.logit_align else 0.0
        self.register_buffer("logit_scale", class_weights(task.counts, beta1), persistent=False)
        self.register_buffer("target_weights", class_weights(task.counts, self.options.beta2), persistent=False)

    def boost_loss(self, images: Tensor, labels: Tensor) -> Losses:
        old, new = self.frozen_old(images), self.branch(images)
        logits = self.boosted_head(torch.cat([old, new], dim=1))
        return {
            "main": self.criterion(logits / self.logit_scale, labels),
            "branch": F.cross_entropy(self.branch_head(new), labels),
            "distill": self.options.kd_weight * distillation(logits[:, : self.task.known], self.head(old)),
        }

    def compress_loss(self, images: Tensor, labels: Tensor) -> Losses:
        taught = self.boosted_head(torch.cat(run_together([self.frozen_old, self.frozen_branch], images), dim=1))
        # Adding T·log ω to a logit multiplies its softened probability by ω.
        return {"compress": distillation(self.student(images), taught + TEMPERATURE * self.target_weights.log())}

    def student(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.task.index == 0:
            return super().forward(images)
        features = torch.cat([self.old_backbone(images), self.branch(images)], dim=1)
        return self.boosted_head(features), features

    def side_classifiers(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"student": self.student}
