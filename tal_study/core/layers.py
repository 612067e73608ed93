"""Pieces that several methods use: heads, frozen copies and distillation."""

import math
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

TEMPERATURE = 2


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


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """Cross-entropy with the teacher's softened output. As in the references, there is no T² factor."""
    return F.cross_entropy(student / TEMPERATURE, F.softmax(teacher.detach() / TEMPERATURE, dim=1))


class Frozen:
    """A snapshot of a module in eval mode, with BatchNorm folded into its convolutions.

    It is not a module, so it is never trained, counted or checkpointed: take it at the start of the task that
    needs it. Gradients still pass through it to an input that wants them.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = deepcopy(module).eval()
        for parent in list(self.module.modules()):
            if type(parent) is nn.Sequential:
                for index, (conv, norm) in enumerate(pairwise(list(parent))):
                    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                        parent[index], parent[index + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
        self.module.requires_grad_(False).to(memory_format=torch.channels_last)

    def __call__(self, inputs: Tensor) -> Any:
        return self.module(inputs)
