"""One optimiser step: the only backward call in the package."""

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from tal_study.methods.method import Method, Phase
from tal_study.networks.execution import executing
from tal_study.settings.config import RunConfig
from tal_study.training.augment import Pipeline
from tal_study.training.frozen_outputs import FrozenOutputs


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
        self.images, self.labels, self.weight_decay = images, labels, weight_decay
        method.to(images.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        pipeline.to(images.device)
        method.eval().requires_grad_(False)
        for module in (*phase.trains, method.criterion):
            module.train().requires_grad_(True)
        self.parameters = [parameter for parameter in method.parameters() if parameter.requires_grad]
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.lr = torch.zeros((), device=images.device)
        self.frozen_outputs = FrozenOutputs(pipeline, images, config)
        self.names: list[str] = []
        self.totals = torch.zeros(0, device=images.device)  # of each loss term, over the epoch's images

    def __call__(self, rows: Tensor, draws: Tensor, compiled: bool = False) -> None:
        """`rows` index the task's images; `draws` is (rows, views, width)."""
        count = len(rows)
        if count == 1:
            # BatchNorm refuses one value per channel. The same image twice has the same mean loss.
            rows, draws = rows.expand(2), draws.expand(2, -1, -1)
        rows, draws = rows.repeat(self.phase.views), draws.transpose(0, 1).flatten(0, 1)
        batch = self.pipeline(self.images.index_select(0, rows), draws)
        with executing(self.config.precision, compiled), self.frozen_outputs.serving(batch, rows, draws):
            terms = self.phase.loss(batch, self.labels[rows])
        values = torch.stack(list(terms.values()))
        values.sum().backward()
        self._update()
        if not self.names:
            self.names, self.totals = list(terms), torch.zeros_like(values)
        self.totals.add_(values.detach(), alpha=count)

    @torch.no_grad()
    def _update(self) -> None:
        # The functional form spares the second that `torch.optim.SGD` takes to import the compiler.
        used = [(p, p.grad, m) for p, m in zip(self.parameters, self.momenta, strict=True) if p.grad is not None]
        parameters, gradients, momenta = map(list, zip(*used, strict=True))
        sgd(
            parameters,
            gradients,
            momenta,
            fused=True,
            lr=self.lr,
            momentum=self.config.momentum,
            weight_decay=self.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes."""
        return [
            *(parameter.data for parameter in self.parameters),
            *self.momenta,
            *self.method.buffers(),
            self.totals,
        ]
