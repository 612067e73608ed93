"""Fused optimisers whose whole state is tensors that change in place, as a CUDA graph needs.

They call torch's functional forms, which spares the second that `torch.optim.SGD` takes to import the compiler.
"""

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd


class Optimiser:
    def __init__(self, parameters: list[Tensor], momentum: float, weight_decay: float) -> None:
        self.parameters, self.momentum, self.weight_decay = parameters, momentum, weight_decay
        self.lr = torch.zeros((), device=parameters[0].device)
        self._state = [self._start(parameter) for parameter in parameters]

    def state(self) -> list[Tensor]:
        return [tensor for own in self._state for tensor in own]

    @torch.no_grad()
    def update(self) -> None:
        """Apply the gradients, and drop them."""
        rows = [(p, p.grad, *own) for p, own in zip(self.parameters, self._state, strict=True) if p.grad is not None]
        if rows:
            self._apply(*map(list, zip(*rows, strict=True)))
        for parameter in self.parameters:
            parameter.grad = None

    def _start(self, parameter: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _apply(self, *columns: list[Tensor]) -> None:
        """`columns` are the parameters, their gradients and each kind of state."""
        raise NotImplementedError


class SGD(Optimiser):
    def _start(self, parameter: Tensor) -> tuple[Tensor, ...]:
        return (torch.zeros_like(parameter),)

    def _apply(self, *columns: list[Tensor]) -> None:
        parameters, gradients, momenta = columns
        sgd(
            parameters,
            gradients,
            momenta,  # type: ignore[arg-type]
            fused=True,
            lr=self.lr,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )


class AdamW(Optimiser):
    """`momentum` is β₁. The other constants are PyTorch's defaults."""

    def _start(self, parameter: Tensor) -> tuple[Tensor, ...]:
        return torch.zeros_like(parameter), torch.zeros_like(parameter), torch.zeros((), device=parameter.device)

    def _apply(self, *columns: list[Tensor]) -> None:
        parameters, gradients, means, squares, steps = columns
        adamw(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            capturable=True,
            lr=self.lr,
            beta1=self.momentum,
            beta2=0.999,
            eps=1e-8,
            weight_decay=self.weight_decay,
            amsgrad=False,
            maximize=False,
        )


OPTIMISERS: dict[str, type[Optimiser]] = {"sgd": SGD, "adamw": AdamW}
