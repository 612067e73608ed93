"""The plain losses that others are measured against."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tal_study.data.stream import Task
from tal_study.losses.criterion import Criterion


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
