"""TAL as a study's loss."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from torch import Tensor

from tal_study.data.stream import Task
from tal_study.losses.criterion import Criterion
from tal_study.losses.tal import TemporalAdjustedLoss
from tal_study.losses.tal_math import Update
from tal_study.settings.fields import setting


class TAL(Criterion):
    """The Temporal-Adjusted Loss."""

    # A variant names its own, which gets the fields that the variant adds to `Options` as keywords.
    loss_class: ClassVar[type[TemporalAdjustedLoss]] = TemporalAdjustedLoss

    @dataclass(frozen=True)
    class Options:
        lam: float = setting(0.995, "lambda", above=0, below=1)
        r: float = setting(1.0, above=0, most=10)
        update: Update = "paper"
        horizon: float | None = setting(None, stands_for="lambda", above=0, most=1000)

    lowest_q: Tensor

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        inherited = {field.name for field in fields(TAL.Options)}
        added = {name: value for name, value in vars(self.options).items() if name not in inherited}
        self.loss = self.loss_class(1, self.options.lam, self.options.r, self.options.update, **added)
        self.loss.process_group = None  # a trial is one process, even inside a caller's distributed job

    @classmethod
    def settle(cls, options: Any, task_steps: int) -> Any:
        if options.horizon is None:
            return options
        # Below λ = 1/2 one absence would send Q under zero. Three digits can be typed into a paper.
        forgotten = float(f"{min(0.5, 1 / (options.horizon * task_steps)):.3g}")
        return replace(options, lam=round(1 - forgotten, 15))

    def begin_task(self, task: Task) -> None:
        if hasattr(self, "lowest_q") and len(self.lowest_q) == task.total:
            return  # a later phase of the same task
        self.loss.grow(task.total)
        self.register_buffer("lowest_q", self.loss.q.clamp(min=0), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        value = self.loss(logits, labels)
        # An oscillation below zero would hide between the once-an-epoch records.
        self.lowest_q.clamp_(max=self.loss.q)
        return value

    def per_class(self) -> dict[str, Tensor]:
        return {"q": self.loss.q, "weight": self.loss.log_weights().exp(), "lowest_q": self.lowest_q}
