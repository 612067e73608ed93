"""The two plain baselines."""

from collections.abc import Iterator

from torch import Tensor
from torch.nn import functional as F

from tal_study.data.stream import Task
from tal_study.methods.method import Losses, Phase, SingleNetwork


class Replay(SingleNetwork):
    """Trains on the new images and the memory, and does nothing else against forgetting."""

    def phases(self, task: Task) -> Iterator[Phase]:
        self.grow(task)
        yield Phase("train", self.classify, [self.backbone, self.head])


class Finetune(SingleNetwork):
    """The lower bound: no memory, and cross-entropy over the new classes alone."""

    uses_memory = False
    uses_criterion = False

    def phases(self, task: Task) -> Iterator[Phase]:
        def loss(images: Tensor, labels: Tensor) -> Losses:
            logits, _ = self(images)
            return {"main": F.cross_entropy(logits[:, task.known :], labels - task.known)}

        self.grow(task)
        yield Phase("train", loss, [self.backbone, self.head])
