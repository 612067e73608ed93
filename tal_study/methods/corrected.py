"""What BiC, WA and EEIL share: train on the skewed images, then correct the bias towards new classes."""

from collections.abc import Callable, Iterable, Iterator

from torch import Tensor, nn

from tal_study.data.stream import Task
from tal_study.losses.distillation import distillation
from tal_study.methods.method import Losses, Phase, SingleNetwork
from tal_study.networks.frozen import Frozen


class Corrected(SingleNetwork):
    """Subclasses define `correct`. The network is scored before it too, as `uncorrected`."""

    uncorrected: Frozen

    def phases(self, task: Task) -> Iterator[Phase]:
        teacher = Frozen(self.network()) if task.index else None

        def loss(images: Tensor, labels: Tensor) -> Losses:
            if teacher is None:
                return self.classify(images, labels)
            return self.taught_loss(self(images)[0], labels, teacher(images))

        self.grow(task)
        yield Phase("train", loss, [self.backbone, self.head])
        self.uncorrected = Frozen(self.network())
        if task.index:
            yield from self.correct(task)

    def network(self) -> nn.Sequential:
        """From images to the logits that `forward` gives."""
        return nn.Sequential(self.backbone, self.head)

    def taught_loss(self, logits: Tensor, labels: Tensor, taught: Tensor) -> Losses:
        """Distillation weighs as much as the old classes' share of all."""
        known, total = taught.shape[1], logits.shape[1]
        return {
            "main": (1 - known / total) * self.criterion(logits, labels),
            "distill": known / total * distillation(logits[:, :known], taught),
        }

    def correct(self, task: Task) -> Iterable[Phase]:
        raise NotImplementedError(f"{type(self).__name__} must define correct(task)")

    def side_classifiers(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return {"uncorrected": self.uncorrected}
