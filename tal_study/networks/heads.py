"""Linear heads that grow with the classes."""

import math

import torch
from torch import nn


def linear(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer initialised as the reference code does, which is not `nn.Linear`'s way."""
    layer = nn.Linear(inputs, outputs)
    nn.init.uniform_(layer.weight, -math.sqrt(3 / inputs), math.sqrt(3 / inputs))
    nn.init.zeros_(layer.bias)
    return layer


@torch.no_grad()
def grow_head(old: nn.Linear | None, inputs: int, classes: int) -> nn.Linear:
    """A fresh head that keeps the `old` one in its top left corner."""
    head = linear(inputs, classes)
    if old is not None:
        head.to(old.weight.device)
        head.weight[: old.out_features, : old.in_features] = old.weight
        head.bias[: old.out_features] = old.bias
    return head


@torch.no_grad()
def align_weights(head: nn.Linear, known: int) -> None:
    """Scale the new classes' rows to the mean length of the old ones."""
    if known:
        lengths = head.weight.norm(dim=1)
        head.weight[known:] *= lengths[:known].mean() / lengths[known:].mean()
