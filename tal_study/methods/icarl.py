"""iCaRL (Rebuffi et al., 2017), in the softmax form of PyCIL that TAL needs."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from tal_study.data.stream import Task
from tal_study.losses.distillation import distillation
from tal_study.methods.method import Losses, Phase, SingleNetwork
from tal_study.networks.frozen import Frozen
from tal_study.networks.heads import align_weights
from tal_study.settings.fields import setting


class ICaRL(SingleNetwork):
    """Replay, with distillation from the previous task's network."""

    @dataclass(frozen=True)
    class Options:
        kd_weight: float = setting(1.0, least=0)
        weight_align: bool = False

    def phases(self, task: Task) -> Iterator[Phase]:
        teacher = Frozen(nn.Sequential(self.backbone, self.head)) if task.index else None

        def loss(images: Tensor, labels: Tensor) -> Losses:
            if teacher is None:
                return self.classify(images, labels)
            taught = teacher(images)
            logits, _ = self(images)
            return {
                "main": self.criterion(logits, labels),
                "distill": self.options.kd_weight * distillation(logits[:, : task.known], taught),
            }

        self.grow(task)
        yield Phase("train", loss, [self.backbone, self.head])
        if self.options.weight_align:
            align_weights(self.head, task.known)
