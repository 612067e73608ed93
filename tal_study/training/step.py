"""One optimiser step: the only backward call in the package."""

import torch
from torch import Tensor, nn

from tal_study.methods.method import Method, Phase
from tal_study.networks.execution import executing
from tal_study.settings.config import RunConfig
from tal_study.training.augment import Pipeline
from tal_study.training.frozen_outputs import FrozenOutputs
from tal_study.training.optimisers import OPTIMISERS


def _set_modes(method: Method, phase: Phase) -> tuple[list[Tensor], list[Tensor]]:
    """The parameters that the phase trains, and those that it holds still until it ends."""
    method.eval()
    moving = nn.ModuleList([*phase.trains, method.criterion]).train()
    for module in moving.modules():
        own = list(module.parameters())
        if own and not any(parameter.requires_grad for parameter in own):
            module.training = False  # or a frozen layer's BatchNorm statistics would still move
        if phase.holds_statistics and getattr(module, "track_running_stats", False):
            module.training = False
    free, in_phase = [p for p in method.parameters() if p.requires_grad], set(moving.parameters())
    trained: list[Tensor] = [parameter for parameter in free if parameter in in_phase]
    if not trained:
        raise ValueError(f"phase '{phase.name}' has nothing to train: all that it lists has requires_grad=False")
    return trained, [parameter.requires_grad_(False) for parameter in free if parameter not in in_phase]


class Step:
    """Augment, forward, loss, backward and update. It reads nothing on the host and changes state in place."""

    def __init__(
        self,
        method: Method,
        phase: Phase,
        pipeline: Pipeline,
        images: Tensor,
        labels: Tensor,
        config: RunConfig,
        weight_decay: float,
    ) -> None:
        self.method, self.phase, self.pipeline, self.config = method, phase, pipeline, config
        self.images, self.labels = images, labels
        method.to(images.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        pipeline.to(images.device)
        self.parameters, self._held = _set_modes(method, phase)
        share = (config.backbone_lr or config.lr) / config.lr
        shares: dict[Tensor, float] = dict.fromkeys(nn.ModuleList(method.backbones()).parameters(), share)
        optimiser = OPTIMISERS[phase.optimiser or config.optimiser]
        self.optimiser = optimiser(self.parameters, config.momentum, weight_decay, shares)
        self.frozen_outputs = FrozenOutputs(pipeline, images, config)
        self.names: list[str] = []
        self.totals = torch.zeros(0, device=images.device)  # of each loss term, over the epoch's images

    def __call__(self, rows: Tensor, draws: Tensor, compiled: bool = False) -> None:
        """`rows` index the task's images; `draws` is (rows, views, width)."""
        count = len(rows)
        if count == 1:
            # BatchNorm refuses one value per channel. The same image twice has the same mean loss.
            rows, draws = rows.expand(2), draws.expand(2, -1, -1)
        # With one view these are no copies.
        rows, draws = rows.expand(self.phase.views, -1).flatten(), draws.transpose(0, 1).flatten(0, 1)
        batch = self.pipeline(self.images.index_select(0, rows), draws)
        with executing(self.config.precision, compiled), self.frozen_outputs.serving(batch, rows, draws):
            terms = self.phase.loss(batch, self.labels.index_select(0, rows))
        values = torch.stack(list(terms.values()))
        values.sum().backward()
        self.optimiser.update()
        if not self.names:
            self.names, self.totals = list(terms), torch.zeros_like(values)
        self.totals.add_(values.detach(), alpha=count)

    def release(self) -> None:
        """End the phase. Only what the user froze stays frozen."""
        for parameter in self._held:
            parameter.requires_grad_(True)

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes."""
        return [
            *(parameter.data for parameter in self.parameters),
            *self.optimiser.state(),
            *self.method.buffers(),
            self.totals,
        ]
