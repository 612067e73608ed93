"""MEMO (Zhou et al., 2023)."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from tal_study.methods.der import DER
from tal_study.methods.method import Phase
from tal_study.networks.execution import run_stages


class MEMO(DER):
    """DER in which only the last stage is repeated, on one shared trunk."""

    @dataclass(frozen=True)
    class Options(DER.Options):
        train_trunk: bool = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        first: Any = self.branches[0]
        self.trunk = first.take_trunk()

    def backbones(self) -> list[nn.Module]:
        return [self.trunk, *super().backbones()]

    def branch_input(self, images: Tensor) -> Tensor:
        # The trunk's gradient arrives through the frozen branches too.
        return run_stages(self.trunk, images)

    def phase(self) -> Phase:
        phase = super().phase()
        if self.task.index and not self.options.train_trunk:
            return phase
        return replace(phase, trains=[self.trunk, *phase.trains])
