"""Fused optimisers whose whole state is tensors that change in place, as a CUDA graph needs.

They call torch's functional forms, which spares the second that `torch.optim.SGD` takes to import the compiler.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd


class Optimiser:
    """`shares` gives the parameters that do not take the whole of `lr` their share of it."""

    def __init__(
        self,
        parameters: list[Tensor],
        momentum: float,
        weight_decay: float,
        shares: Mapping[Tensor, float] | None = None,
    ) -> None:
        self.parameters, self.momentum, self.weight_decay = parameters, momentum, weight_decay
        self.lr = torch.zeros((), device=parameters[0].device)
        self._state = [self._start(parameter) for parameter in parameters]
        self._groups: dict[float, list[tuple[Tensor, tuple[Tensor, ...]]]] = {}
        for parameter, own in zip(parameters, self._state, strict=True):
            self._groups.setdefault((shares or {}).get(parameter, 1), []).append((parameter, own))

    def state(self) -> list[Tensor]:
        return [tensor for own in self._state for tensor in own]

    @torch.no_grad()
    def update(self) -> None:
        """Apply the gradients, and drop them."""
        for share, group in self._groups.items():
            if rows := [(parameter, parameter.grad, *own) for parameter, own in group if parameter.grad is not None]:
                self._apply(self.lr if share == 1 else self.lr * share, *map(list, zip(*rows, strict=True)))
        for parameter in self.parameters:
            parameter.grad = None

    def _start(self, parameter: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _apply(self, lr: Tensor, *columns: list[Tensor]) -> None:
        """`columns` are the parameters, their gradients and each kind of state."""
        raise NotImplementedError


class SGD(Optimiser):
    def _start(self, parameter: Tensor) -> tuple[Tensor, ...]:
        return (torch.zeros_like(parameter),)

    def _apply(self, lr: Tensor, *columns: list[Tensor]) -> None:
        parameters, gradients, momenta = columns
        sgd(
            parameters,
            gradients,
            momenta,  # type: ignore[arg-type]
            fused=True,
            lr=lr,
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

    def _apply(self, lr: Tensor, *columns: list[Tensor]) -> None:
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
            lr=lr,
            beta1=self.momentum,
            beta2=0.999,
            eps=1e-8,
            weight_decay=self.weight_decay,
            amsgrad=False,
            maximize=False,
        )


OPTIMISERS: dict[str, type[Optimiser]] = {"sgd": SGD, "adamw": AdamW}
