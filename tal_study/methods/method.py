"""What a method is: a network that grows, and the phases that train it in each task."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from tal_study.data.stream import Task
from tal_study.losses.criterion import Criterion
from tal_study.networks.backbone import Backbone
from tal_study.networks.component import Component
from tal_study.networks.heads import grow_head
from tal_study.settings.config import OptimiserName

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class TaskImages:
    """The memory and the task's own images, by label. An old class's images are in herding order."""

    labels: Tensor
    herded: Callable[[int, int], Tensor]  # (label, count) to the positions that herding picks with today's network


@dataclass(frozen=True)
class Phase:
    """One optimiser and one schedule. What is left at None follows the trial's settings."""

    name: str
    loss: Callable[[Tensor, Tensor], Losses]  # (images, labels) to weighted terms, which are summed and logged
    trains: Sequence[nn.Module]  # the rest of the method is frozen and in eval mode
    views: int = 1  # this many augmentations of the batch are stacked, with the labels repeated
    cosine: bool = False  # in place of the protocol's learning-rate steps
    weight_decay: float | None = None
    optimiser: OptimiserName | None = None
    epochs: int | None = None
    lr: float | None = None
    lr_factor: float = 1.0  # times the rate, for a phase that must suit any protocol's
    lr_steps: tuple[float, ...] | None = None  # shares of the epochs; with none, the rate is constant
    images: Callable[[TaskImages], Tensor] | None = None  # picks the positions to train on, in place of all
    holds_statistics: bool = False  # BatchNorm uses its running statistics, and leaves them as they are
    held_out: bool = False  # trains on the images that `Method.held_out_share` sets aside, and on no others


class Method(Component):
    uses_memory: ClassVar[bool] = True
    uses_criterion: ClassVar[bool] = True  # if not, the method runs under `ce` only
    adds_backbones: ClassVar[bool] = False  # so it makes no sense on a frozen one
    needs_pixels: ClassVar[bool] = False  # it works on its images, so cached features cannot stand in for them
    unused_settings: ClassVar[tuple[str, ...]] = ()  # these stay out of its trials' ids

    def __init__(self, options: Any, make_backbone: Callable[[], Backbone], criterion: Criterion) -> None:
        super().__init__(options)
        self.make_backbone = make_backbone
        self.criterion = criterion

    @classmethod
    def held_out_share(cls, options: Any) -> float:
        """The share of the memory that is set aside from each class, for `held_out` phases alone."""
        return 0.0

    def phases(self, task: Task) -> Iterator[Phase]:
        """Grow for `task` and yield its phases. Code after a yield runs once that phase is trained.

        A resumed run calls this for each finished task without training, then loads the state dict.
        """
        raise NotImplementedError(f"{type(self).__name__} must define phases(task)")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and features, for evaluation and herding."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(images)")

    def side_classifiers(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Further networks, from images to logits, whose top-1 accuracy is recorded."""
        return {}

    def backbones(self) -> list[nn.Module]:
        """What trains at `backbone_lr`."""
        return [module for module in self.modules() if isinstance(module, Backbone)]


class SingleNetwork(Method):
    """One backbone and a growing head."""

    head: nn.Linear

    def __init__(self, options: Any, make_backbone: Callable[[], Backbone], criterion: Criterion) -> None:
        super().__init__(options, make_backbone, criterion)
        self.backbone = make_backbone()

    def grow(self, task: Task) -> None:
        self.head = grow_head(self.head if task.index else None, self.backbone.width, task.total)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(images)
        return self.head(features), features

    def classify(self, images: Tensor, labels: Tensor) -> Losses:
        return {"main": self.criterion(self.head(self.backbone(images)), labels)}
