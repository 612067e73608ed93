"""What a loss is: the module that fills a method's classification slot."""

from typing import Any

from torch import Tensor

from tal_study.data.stream import Task
from tal_study.networks.component import Component


class Criterion(Component):
    """Called once per step with the main head's logits. It must not read a tensor's value on the host."""

    @classmethod
    def settle(cls, options: Any, task_steps: int) -> Any:
        """The options of a trial whose typical task has that many steps."""
        return options

    def begin_task(self, task: Task) -> None:
        """Prepare for logits that are `task.total` wide. It is called again before a phase with other `counts`."""

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(logits, labels)")

    def per_class(self) -> dict[str, Tensor]:
        """Vectors with one entry per class, to record as training goes on."""
        return {}
