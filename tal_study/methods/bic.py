"""BiC: Bias Correction (Wu et al., 2019), as in FACIL."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.data.stream import Task
from tal_study.methods.corrected import Corrected
from tal_study.methods.method import Losses, Phase
from tal_study.settings.fields import setting

SHIFT_PENALTY = 0.05


class Correction(nn.Module):
    """a·z + b on the logits of one task's classes."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.bounds = (task.known, task.total)
        self.scale, self.shift = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))

    def forward(self, logits: Tensor) -> Tensor:
        earlier, own, later = logits.tensor_split(self.bounds, dim=1)
        return torch.cat([earlier, self.scale * own + self.shift, later], dim=1)


class BiC(Corrected):
    """Replay with distillation; then two numbers, fitted on held-out images, correct the new logits."""

    @dataclass(frozen=True)
    class Options:
        hold_out: float = setting(0.1, above=0, most=0.5)
        epochs: int = setting(200, least=1, most=100_000)
        lr: float = setting(0.1, above=0)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.corrections = nn.Sequential()

    @classmethod
    def held_out_share(cls, options: Options) -> float:
        return options.hold_out

    def network(self) -> nn.Sequential:
        return nn.Sequential(self.backbone, self.head, self.corrections)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = super().forward(images)
        return self.corrections(logits), features

    def correct(self, task: Task) -> Iterator[Phase]:
        correction = Correction(task)
        self.corrections.append(correction)

        def loss(images: Tensor, labels: Tensor) -> Losses:
            # Outside the slot, so that TAL's Q follows only what the network has learnt from.
            return {
                "correct": F.cross_entropy(correction(self.uncorrected(images)), labels),
                "shift": SHIFT_PENALTY * correction.shift.square().sum(),
            }

        yield Phase(
            "correct",
            loss,
            [correction],
            held_out=True,
            optimiser="sgd",
            epochs=self.options.epochs,
            lr=self.options.lr,
            lr_steps=(),
            weight_decay=0.0,
        )
